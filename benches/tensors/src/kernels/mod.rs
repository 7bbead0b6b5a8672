//! The graphs' kernels, in blocks of [`LANES`] threads. Each waits for the last as it starts, or at
//! its [`wait`].
//!
//! # Safety
//!
//! Each needs the grid and the sizes that `host` gives it.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod steps;
mod transformer;

use core::arch::nvptx::{_block_idx_x, _block_idx_y, _thread_idx_x};
use core::arch::{asm, global_asm};
use core::array;

use sentinel_kernel::Wide;

use crate::handlers::{LANES, Weights};

global_asm!(".shared .align 16 .b8 staging[5120];");

const WARPS: usize = LANES / 32;

#[inline(always)]
unsafe fn lane() -> usize {
    _thread_idx_x() as usize
}

#[inline(always)]
unsafe fn block() -> [usize; 2] {
    [_block_idx_y() as usize, _block_idx_x() as usize]
}

#[inline(always)]
unsafe fn thread() -> usize {
    block()[1] * LANES + lane()
}

#[inline(always)]
unsafe fn wait() {
    asm!("// wait");
}

#[inline(always)]
unsafe fn barrier() {
    asm!("barrier.sync 0;");
}

/// The block's shared memory, from `offset` bytes on.
#[inline(always)]
unsafe fn staging<T>(offset: usize) -> *mut T {
    let address: usize;
    asm!("cvta.shared.u64 {}, staging;", out(reg64) address, options(pure, nomem));
    (address + offset) as *mut T
}

#[inline(always)]
unsafe fn shuffle(value: f32, from: usize) -> f32 {
    let theirs;
    asm!("shfl.sync.idx.b32 {}, {}, {}, 31, -1;", out(reg32) theirs, in(reg32) value, in(reg32) from as u32);
    theirs
}

#[inline(always)]
unsafe fn warp_reduce(mut value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    for step in 0..5 {
        value = combine(value, shuffle(value, lane() ^ 16 >> step));
    }
    value
}

/// Each reduction of a kernel has its own `slot`, from 0 to 3, after the first 4992 bytes.
#[inline(always)]
unsafe fn block_reduce(slot: usize, value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let totals = staging::<f32>(4992 + 4 * WARPS * slot);
    *totals.add(lane() / 32) = warp_reduce(value, &combine);
    barrier();
    (1..WARPS).fold(*totals, |total, warp| combine(total, *totals.add(warp)))
}

fn add(a: f32, b: f32) -> f32 {
    a + b
}

/// Folds this lane's part of a row of up to `32 * N` chunks. The weights do not depend on the last
/// kernel, so they load while it runs.
#[inline(always)]
unsafe fn fold_row<const N: usize>(
    row: *const Weights,
    x: *const Wide<f32, 8>,
    chunks: usize,
    step: impl Fn([f32; 2], Weights, Wide<f32, 8>) -> [f32; 2],
) -> [f32; 2] {
    let index = |k: usize| lane() % 32 + 32 * k;
    let weights: [Wide<u32, 4>; N] =
        array::from_fn(
            |k| if index(k) < chunks { *row.add(index(k)).cast() } else { Wide([0; 4]) },
        );
    wait();
    let x: [_; N] =
        array::from_fn(|k| if index(k) < chunks { *x.add(index(k)) } else { Wide([0.0; 8]) });
    (0..N).fold([0.0; 2], |sums, k| step(sums, sentinel_kernel::bytemuck::cast(weights[k]), x[k]))
}
