//! A neural network balances a pole on a cart. Every 100 µs the host sends what it observes, and
//! gets the force to apply as a reply.
//!
//! `model` is the arithmetic, `handlers` puts it on the bus, and `host` drives it. `kernels` and
//! `host::baseline` do the same work without a bus, for comparison, and hold all the `unsafe` code.
#![cfg_attr(target_os = "cuda", no_std, feature(abi_ptx, stdarch_nvptx))]

mod handlers;
#[cfg(not(target_os = "cuda"))]
pub mod host;
#[cfg(target_os = "cuda")]
mod kernels;
mod model;
