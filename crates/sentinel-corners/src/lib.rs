//! The `corners.*` rows of `sentinel bench --only corners`: work that the bus was not tuned for.
//!
//! A row whose name starts with `plain.` does the same work without a bus: through the driver on a
//! GPU, and with the standard library beside the CPU backend.
#![cfg_attr(target_os = "cuda", no_std)]

mod handlers;
#[cfg(not(target_os = "cuda"))]
mod host;

#[cfg(not(target_os = "cuda"))]
pub use host::GROUPS;
