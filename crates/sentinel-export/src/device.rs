//! Choosing the device, and doing to it what a CUDA runtime program expects.

use std::env;
use std::sync::OnceLock;

use sentinel_host::{Backend, Config};

use crate::status::{Status, cannot_start};

static CHOSEN: OnceLock<Backend> = OnceLock::new();

/// Fixes the backend that `sc_init` uses, whatever `SENTINEL_BACKEND` says. The first call counts.
pub fn set_backend(backend: Backend) {
    CHOSEN.get_or_init(|| backend);
}

pub fn backend() -> Status<Backend> {
    if let Some(&backend) = CHOSEN.get() {
        return Ok(backend);
    }
    match env::var_os("SENTINEL_BACKEND").filter(|name| !name.is_empty()) {
        Some(name) => (name.to_string_lossy().parse())
            .map_err(|error| cannot_start(format_args!("SENTINEL_BACKEND: {error}"))),
        None => Ok(Backend::default()),
    }
}

/// Does as `cudaSetDevice` and then `cudaDeviceSynchronize` do.
pub fn select_and_synchronize(&Config { backend, device, .. }: &Config) -> Status {
    backend.select(device).and_then(|()| backend.synchronize(device)).map_err(cannot_start)
}
