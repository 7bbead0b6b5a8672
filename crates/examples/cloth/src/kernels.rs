//! The baselines' kernels, with a thread for each of `len` elements.
//!
//! Each needs its pointers to be valid for that many, and its output to overlap no input.
#![allow(unsafe_code)]

use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x};
use core::slice;

use crate::model::{Vector, advance};

fn thread() -> usize {
    // SAFETY: these only read registers.
    unsafe { _block_idx_x() as usize * _block_dim_x() as usize + _thread_idx_x() as usize }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn step(
    now: *const Vector,
    before: *mut Vector,
    side: u32,
    x: f32,
    y: f32,
    z: f32,
) {
    // SAFETY: promised by the caller.
    unsafe { move_particle(now, before, side, [x, y, z]) }
}

/// As `step`, for a graph, whose arguments are fixed.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn step_from_memory(
    now: *const Vector,
    before: *mut Vector,
    side: u32,
    acceleration: &Vector,
) {
    let Vector([x, y, z, _]) = *acceleration;
    // SAFETY: promised by the caller.
    unsafe { move_particle(now, before, side, [x, y, z]) }
}

#[inline(always)]
unsafe fn move_particle(
    now: *const Vector,
    before: *mut Vector,
    side: u32,
    acceleration: [f32; 3],
) {
    let (index, len) = (thread(), (side * side) as usize);
    if index < len {
        // SAFETY: promised by the caller, and each thread writes its own element.
        let (now, before) = unsafe { (slice::from_raw_parts(now, len), &mut *before.add(index)) };
        *before = advance(now, side, index, *before, acceleration);
    }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn copy(from: *const Vector, to: *mut Vector, len: u32) {
    if thread() < len as usize {
        // SAFETY: promised by the caller.
        unsafe { to.add(thread()).write(from.add(thread()).read()) }
    }
}
