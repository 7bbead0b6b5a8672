//! The steps of chains of dependent kernels.

use core::arch::asm;
use core::array;

use sentinel_kernel::math::mul_add;

use crate::{SIDE, thread};

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Sixteen<T>(T);

/// # Safety
/// Both must have an element for each thread of the grid.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn blend(x: *const f32, y: *mut f32, add: f32) {
    // SAFETY: promised by the caller.
    unsafe { *y.add(thread()) = *x.add(thread()) * 0.5 + *y.add(thread()) * 0.25 + add };
}

/// `y = matrix * x + 1`, with a warp to each row of bf16 weights.
///
/// # Safety
/// The sizes must be [`SIDE`], and the grid must have that many warps.
#[inline(always)]
unsafe fn multiply<const PREFETCH: bool>(
    matrix: *const Sixteen<[u32; 4]>,
    x: *const Sixteen<[f32; 8]>,
    y: *mut f32,
) {
    let (row, lane) = (thread() / 32, thread() % 32);
    // SAFETY: promised by the caller. The whole warp reaches each shuffle.
    unsafe {
        let weights: [_; 3] = array::from_fn(|k| *matrix.add(row * SIDE / 8 + 32 * k + lane));
        // The weights do not depend on the last kernel, so they can load while it runs.
        if PREFETCH {
            asm!("// wait");
        }
        let x: [_; 3] = array::from_fn(|k| *x.add(32 * k + lane));
        let parts: [f32; 6] = array::from_fn(|part| {
            let (Sixteen(pairs), Sixteen(x), first) =
                (&weights[part / 2], &x[part / 2], part % 2 * 2);
            (first..first + 2).fold(-0.0, |sum, i| {
                let sum = mul_add(f32::from_bits(pairs[i] << 16), x[2 * i], sum);
                mul_add(f32::from_bits(pairs[i] & 0xffff_0000), x[2 * i + 1], sum)
            })
        });
        let mut sum: f32 = parts.iter().sum();
        for distance in [16, 8, 4, 2, 1] {
            let other: f32;
            asm!("shfl.sync.bfly.b32 {}, {}, {}, 31, -1;", out(reg32) other, in(reg32) sum, in(reg32) distance);
            sum += other;
        }
        if lane == 0 {
            *y.add(row) = sum + 1.0;
        }
    }
}

macro_rules! kernels {
    ($($name:ident = $prefetch:literal),*) => {$(
        /// # Safety
        /// As for [`multiply`].
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(matrix: *const Sixteen<[u32; 4]>, x: *const Sixteen<[f32; 8]>, y: *mut f32) {
            // SAFETY: promised by the caller.
            unsafe { multiply::<$prefetch>(matrix, x, y) }
        }
    )*};
}

kernels!(matvec = false, prefetching_matvec = true);
