//! The ordinary kernels of the baselines.
#![allow(unsafe_code)]

use core::arch::asm;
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

/// Answers each request, up to the `last`, with one added to each word. A thread has one unit of
/// either: three words and the request's number.
///
/// # Safety
///
/// Both must have a unit for each thread of the block.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn echo_tagged(request: *const u128, answer: *mut u128, last: u32) {
    for round in 1..=last {
        let (mut a, mut b, mut c, mut tag): (u32, u32, u32, u32);
        // SAFETY: promised by the caller. Every thread reaches the barrier.
        unsafe {
            let unit = _thread_idx_x() as usize;
            loop {
                asm!(
                    "{{ .reg .b128 all; .reg .b64 low, high; ld.relaxed.sys.b128 all, [{}];",
                    "mov.b128 {{low, high}}, all; mov.b64 {{{}, {}}}, low; mov.b64 {{{}, {}}}, high; }}",
                    in(reg64) request.add(unit), out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) tag,
                );
                if tag >= round {
                    break;
                }
            }
            asm!(
                "{{ .reg .b128 all; .reg .b64 low, high; barrier.sync 0;",
                "mov.b64 low, {{{}, {}}}; mov.b64 high, {{{}, {}}}; mov.b128 all, {{low, high}};",
                "st.relaxed.sys.b128 [{}], all; }}",
                in(reg32) a + 1, in(reg32) b + 1, in(reg32) c + 1, in(reg32) tag, in(reg64) answer.add(unit),
            );
        }
    }
}

/// Adds one to each word.
///
/// # Safety
///
/// Both must have a word for each thread of the block.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn increment(from: *const u32, to: *mut u32) {
    // SAFETY: promised by the caller.
    unsafe {
        let i = _thread_idx_x() as usize;
        *to.add(i) = *from.add(i) + 1;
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
