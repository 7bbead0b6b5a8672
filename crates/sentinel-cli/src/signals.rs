//! Ctrl-C.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// The longest that a command goes without looking for Ctrl-C.
pub const POLL: Duration = Duration::from_millis(20);

/// A flag that SIGINT or SIGTERM sets, from the first call on. A second signal ends the process.
pub fn stop_flag() -> &'static AtomicBool {
    static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let stop = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&stop))
                .and_then(|_| flag::register(signal, Arc::clone(&stop)))
                .expect("these signals can be caught");
        }
        stop
    });
    &STOP
}
