//! What the tests and the soak program share.

mod counters;
mod latch;
pub mod model;
#[cfg(feature = "cuda")]
mod neighbour;
mod scope;

use std::sync::LazyLock;
use std::time::Duration;

use sentinel_host::{Backend, Config};

pub use counters::Counters;
pub use latch::Latch;
#[cfg(feature = "cuda")]
pub use neighbour::Neighbour;
pub use scope::Scope;

/// How long a wait may take before it counts as a hang: `SENTINEL_PATIENCE` seconds, or 30.
pub fn patience() -> Duration {
    static SECONDS: LazyLock<u64> = LazyLock::new(|| {
        std::env::var("SENTINEL_PATIENCE")
            .map_or(30, |text| text.parse().expect("SENTINEL_PATIENCE is in whole seconds"))
    });
    Duration::from_secs(*SECONDS)
}

/// The default settings, as `SENTINEL_PATIENCE`, `SENTINEL_RING` and `SENTINEL_STRICT` change them.
pub fn config(backend: Backend) -> Config {
    Config {
        backend,
        timeout: patience(),
        ring: std::env::var("SENTINEL_RING").ok().map(|name| name.parse().expect("SENTINEL_RING")),
        strict_ordering: std::env::var_os("SENTINEL_STRICT").is_some(),
        ..Config::default()
    }
}
