//! The ordinary kernels of the baselines.
#![allow(unsafe_code)]

use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x};

use sentinel_kernel::wire::HostWord;

#[unsafe(no_mangle)]
extern "ptx-kernel" fn empty() {}

/// Copies each new value of `ping` to `pong`, up to `last`, with relaxed accesses.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn echo(ping: &HostWord, pong: &HostWord, last: u64) {
    for round in 1..=last {
        while ping.load() < round {}
        pong.store(round);
    }
}

/// As `echo`, but writes `data` each time and releases it.
#[unsafe(no_mangle)]
extern "ptx-kernel" fn echo_release(ping: &HostWord, pong: &HostWord, last: u64, data: &mut u64) {
    for round in 1..=last {
        while ping.acquire() < round {}
        // SAFETY: a reference is valid for writes.
        unsafe { core::ptr::from_mut(data).write_volatile(round) };
        pong.release(round);
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Four([f32; 4]);

/// `y += a * x`, 16 bytes to a thread.
///
/// # Safety
///
/// Both vectors must have four elements for each thread of the grid.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn saxpy(a: f32, x: *const Four, y: *mut Four) {
    // SAFETY: promised by the caller.
    unsafe {
        let i = _block_idx_x() as usize * _block_dim_x() as usize + _thread_idx_x() as usize;
        let (Four(x), Four(old)) = (x.add(i).read(), y.add(i).read());
        y.add(i).write(Four(core::array::from_fn(|k| old[k] + a * x[k])));
    }
}
