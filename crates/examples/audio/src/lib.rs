//! An equaliser as an audio graph: a high-pass filter, a bank of band-pass filters, a mixer, and a
//! low-pass filter that sweeps. It runs in real time on blocks of 64 frames.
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
