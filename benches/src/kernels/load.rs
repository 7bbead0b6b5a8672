//! A kernel that keeps a GPU busy.

use core::arch::asm;
use core::arch::nvptx::_thread_idx_x;

fn now() -> u64 {
    let nanoseconds;
    // SAFETY: reads a special register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) nanoseconds) };
    nanoseconds
}

/// Each block takes tiles until it draws one from `end` on, and spends `tile_ns` on each.
///
/// # Safety
/// `next` must be valid, and only used atomically.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn work_through_tiles(next: *mut u32, end: u32, tile_ns: u64) {
    // SAFETY: promised by the caller.
    unsafe {
        while _thread_idx_x() == 0 {
            let tile: u32;
            asm!("atom.relaxed.gpu.add.u32 {}, [{}], 1;", out(reg32) tile, in(reg64) next);
            if tile >= end {
                break;
            }
            let start = now();
            while now() - start < tile_ns {}
        }
    }
}
