//! The work of the stock handlers and the stencil.

use sentinel_kernel::math::{fast, mul_add};
use sentinel_ops::{Peak, RUN};

use super::*;
use crate::handlers::{Quad, diffuse};

/// A team of `TEAM` lanes keeps a row of up to 8 elements a lane in registers.
#[inline(always)]
unsafe fn softmax<const TEAM: usize>(x: *const f32, y: *mut f32, columns: u32) {
    let (start, column) = (thread() / TEAM * columns as usize, |k| lane() % TEAM + TEAM * k);
    let reduce = |slot, value, combine: fn(f32, f32) -> f32| {
        if TEAM == 32 { warp_reduce(value, combine) } else { block_reduce(slot, value, combine) }
    };
    let inside = |k| column(k) < columns as usize;
    let x: [f32; 8] =
        array::from_fn(|k| if inside(k) { *x.add(start + column(k)) } else { f32::NEG_INFINITY });
    let max = reduce(0, x.iter().fold(x[0], |max, x| max.max(*x)), f32::max);
    let x: [f32; 8] = array::from_fn(|k| fast::exp(x[k] - max));
    let scale = fast::recip(reduce(1, x.iter().sum(), add));
    for (k, x) in x.iter().enumerate() {
        if inside(k) {
            *y.add(start + column(k)) = x * scale;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_warps(x: *const f32, y: *mut f32, columns: u32) {
    softmax::<32>(x, y, columns);
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn softmax_blocks(x: *const f32, y: *mut f32, columns: u32) {
    softmax::<LANES>(x, y, columns);
}

macro_rules! matvec {
    ($($name:ident = $depth:literal),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(matrix: *const Weights, x: *const Wide<f32, 8>, y: *mut f32, columns: u32) {
            let (row, chunks) = (thread() / 32, columns as usize / 8);
            let [even, odd] = fold_row::<$depth>(matrix.add(row * chunks), x, chunks, |mut sums, weights, x| {
                let weights = weights.widen();
                (0..8).for_each(|i| sums[i % 2] = mul_add(weights[i], x[i], sums[i % 2]));
                sums
            });
            let sum = warp_reduce(even + odd, add);
            if lane().is_multiple_of(32) {
                *y.add(row) = sum;
            }
        }
    )*};
}

matvec!(matvec_512 = 2, matvec_2048 = 8);

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn transpose(from: *const f32, to: *mut f32, rows: u32, columns: u32) {
    let (rows, columns, staged) = (rows as usize, columns as usize, staging::<f32>(0));
    let (top, left, across) = (32 * block()[0], 32 * block()[1], lane() % 32);
    let down = |k| lane() / 32 + WARPS * k;
    let values: [f32; 4] = array::from_fn(|k| {
        *from.add((top + down(k)).min(rows - 1) * columns + (left + across).min(columns - 1))
    });
    (0..4).for_each(|k| *staged.add(33 * across + down(k)) = values[k]);
    barrier();
    let values: [f32; 4] = array::from_fn(|k| *staged.add(33 * down(k) + across));
    for (k, value) in values.iter().enumerate() {
        if left + down(k) < columns && top + across < rows {
            *to.add((left + down(k)) * rows + top + across) = *value;
        }
    }
}

/// This thread's quad of a vector that is a whole number of them.
#[inline(always)]
unsafe fn own_quad(x: *const Quad, len: u32) -> Quad {
    const { assert!(RUN == 4 * LANES) };
    if 4 * thread() < len as usize { *x.add(thread()) } else { Wide([0.0; 4]) }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn run_sums(x: *const Quad, sums: *mut f32, len: u32) {
    let sum = block_reduce(0, own_quad(x, len).iter().sum(), add);
    if lane() == 0 {
        *sums.add(block()[1]) = sum;
    }
}

/// For up to `2 * LANES` runs.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn prefix_sum(x: *const Quad, sums: *const f32, y: *mut Quad, len: u32) {
    let earlier = |run: usize| if run < block()[1] { *sums.add(run) } else { 0.0 };
    let (Wide([a, b, c, d]), earlier) =
        (own_quad(x, len), earlier(lane()) + earlier(LANES + lane()));
    let mut through = a + b + c + d;
    for step in 0..5 {
        let theirs = shuffle(through, lane().wrapping_sub(1 << step) % 32);
        through += if lane() % 32 >= 1 << step { theirs } else { 0.0 };
    }
    let totals = staging::<f32>(0);
    *totals.add(lane() / 32) = shuffle(through, 31);
    let carried = block_reduce(0, earlier, add);
    let before = |warp: usize| if warp < lane() / 32 { *totals.add(warp) } else { 0.0 };
    let through = (0..WARPS).fold(carried + through, |sum, warp| sum + before(warp));
    if 4 * thread() < len as usize {
        *y.add(thread()) = Wide([through - d - c - b, through - d - c, through - d, through]);
    }
}

/// A block has `4 * DEPTH` rows of 64 columns.
#[inline(always)]
unsafe fn stencil<const DEPTH: usize>(from: *const f32, to: *mut f32, rows: i32, columns: i32) {
    let column = (64 * block()[1] + lane() % 64) as i32;
    let row = |k: usize| (DEPTH * (4 * block()[0] + lane() / 64) + k) as i32;
    let index = |row: i32, column: i32| {
        (row.min(rows - 1).max(0) * columns + column.min(columns - 1).max(0)) as u32 as usize
    };
    let values: [f32; DEPTH] = array::from_fn(|k| {
        diffuse(|[down, right]| *from.add(index(row(k) + down, column + right)))
    });
    for (k, value) in values.iter().enumerate() {
        if row(k) < rows && column < columns {
            *to.add(index(row(k), column)) = *value;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn stencil_1(from: *const f32, to: *mut f32, rows: i32, columns: i32) {
    stencil::<1>(from, to, rows, columns);
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn stencil_4(from: *const f32, to: *mut f32, rows: i32, columns: i32) {
    stencil::<4>(from, to, rows, columns);
}

/// Writes the block's peak. Indices are exact as floats.
#[inline(always)]
unsafe fn write_peak(own: Peak, to: *mut Peak) {
    let value = block_reduce(0, own.value, f32::max);
    let index = if own.value == value { own.index as f32 } else { f32::INFINITY };
    let index = block_reduce(1, index, f32::min) as u32;
    if lane() == 0 {
        *to.add(block()[1]) = Peak { value, index };
    }
}

/// The peak of each 8192 elements of a vector that is a whole number of quads.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn peaks(x: *const Quad, to: *mut Peak, len: u32) {
    let index = |k: usize| ((8 * block()[1] + k) * LANES + lane()).min(len as usize / 4 - 1);
    let quads: [Quad; 8] = array::from_fn(|k| *x.add(index(k)));
    let peak =
        |i: usize| Peak { value: quads[i / 4][i % 4], index: (4 * index(i / 4) + i % 4) as u32 };
    write_peak((0..32).fold(Peak::NONE, |best, i| best.max(peak(i))), to);
}

/// The peak of up to `LANES` of them.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn peak_of_peaks(peaks: *const Peak, to: *mut Peak, len: u32) {
    write_peak(*peaks.add(lane().min(len as usize - 1)), to);
}
