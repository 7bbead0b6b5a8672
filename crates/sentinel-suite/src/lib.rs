//! Handlers and tools for the bus's tests, in `tests/suite`, and for the `soak` program.
#![cfg_attr(target_os = "cuda", no_std, feature(abi_ptx, stdarch_nvptx))]

mod handlers;
#[cfg(not(target_os = "cuda"))]
mod host;
#[cfg(target_os = "cuda")]
mod kernels;
#[cfg(doctest)]
mod misuse;

pub use handlers::*;
#[cfg(not(target_os = "cuda"))]
pub use host::*;
