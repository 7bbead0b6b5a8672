//! Ordinary kernels, which stand for another library's.
#![allow(unsafe_code)]

use core::arch::nvptx::_thread_idx_x;

use crate::handlers::{LatchWords, stepped};

/// Does what `Step` does, to an element for each thread of one block.
///
/// # Safety
///
/// The elements must be the kernel's alone.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn step(elements: *mut u32, salt: u32) {
    // SAFETY: promised by the caller.
    unsafe {
        let element = elements.add(_thread_idx_x() as usize);
        *element = stepped(*element, salt);
    }
}

/// Runs until the latch is opened.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn hold(latch: &LatchWords) {
    latch.wait();
}
