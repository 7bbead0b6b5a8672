//! Stands for any library's kernel.
#![allow(unsafe_code)]

use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x};

/// # Safety
///
/// `y` must have an element for each thread of the grid, and be the kernel's alone.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn halve(y: *mut f32) {
    // SAFETY: promised by the caller.
    unsafe { *y.add((_block_idx_x() * _block_dim_x() + _thread_idx_x()) as usize) *= 0.5 }
}
