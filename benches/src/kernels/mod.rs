//! The ordinary kernels that the benchmarks compare Sentinel with.
#![cfg_attr(target_os = "cuda", no_std, feature(abi_ptx, asm_experimental_arch, stdarch_nvptx))]
#![allow(unsafe_code)]

#[cfg(target_os = "cuda")]
mod chains;
#[cfg(target_os = "cuda")]
mod load;
#[cfg(target_os = "cuda")]
mod pipeline;

/// The kernels.
#[cfg(not(target_os = "cuda"))]
pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/sentinel.ptx"));

#[cfg(not(target_os = "cuda"))]
include!(concat!(env!("OUT_DIR"), "/sentinel.rs"));

/// The rows and columns of a matrix.
pub const SIDE: usize = 768;

/// This thread's index in the grid.
#[cfg(target_os = "cuda")]
fn thread() -> usize {
    use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x};
    // SAFETY: these only read special registers.
    unsafe { _block_idx_x() as usize * _block_dim_x() as usize + _thread_idx_x() as usize }
}
