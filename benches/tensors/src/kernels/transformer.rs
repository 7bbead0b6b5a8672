//! The transformer's layers, with the handlers' arithmetic.

use sentinel_kernel::math::fast;
use sentinel_kernel::{Widen, bf16};

use super::*;
use crate::handlers::{
    ACTIVATED, CONTEXT, HEAD, NORMED, QUADS, Quad, RESIDUAL, accumulate, output, score, weigh,
};

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn embed(row: *const bf16, x: *mut f32, len: u32) {
    if thread() < len as usize {
        *x.add(thread()) = (*row.add(thread())).widen();
    }
}

macro_rules! linear {
    ($($name:ident = $kind:ident up to $depth:literal),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "ptx-kernel" fn $name(weights: *const Weights, x: *const Wide<f32, 8>, y: *mut f32, len: u32) {
            let (row, chunks) = (thread() / 32, len as usize / 8);
            let [product, squares] = fold_row::<{ $depth / 256 }>(weights.add(row * chunks), x, chunks, accumulate);
            let old = *y.add(row);
            let squares = if $kind == RESIDUAL { 0.0 } else { warp_reduce(squares, add) };
            let sums = [warp_reduce(product, add), squares];
            if lane().is_multiple_of(32) {
                *y.add(row) = output::<$kind>(sums, len as usize, old);
            }
        }
    )*};
}

linear!(normed = NORMED up to 512, activated = ACTIVATED up to 512);
linear!(narrow_residual = RESIDUAL up to 512, wide_residual = RESIDUAL up to 1024);

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn attend(cache: *const [Quad; QUADS], y: *mut f32, heads: u32) {
    const GROUPS: usize = LANES / QUADS;
    let (head, heads) = (block()[1], heads as usize);
    let at = |position: usize, part: usize| &*cache.add((3 * position + part) * heads + head);
    let (weights, partial) = (staging::<f32>(0), staging::<Quad>(4 * CONTEXT));
    let position = |k: usize| lane() / QUADS + GROUPS * k;
    let values: [Quad; CONTEXT / GROUPS] = array::from_fn(|k| at(position(k), 2)[lane() % QUADS]);
    let own =
        if lane() < CONTEXT { score(at(CONTEXT - 1, 0), at(lane(), 1)) } else { f32::NEG_INFINITY };
    let weight = fast::exp(own - block_reduce(0, own, f32::max));
    if lane() < CONTEXT {
        *weights.add(lane()) = weight;
    }
    let scale = fast::recip(block_reduce(1, weight, add));
    *partial.add(lane()) = (0..values.len())
        .fold(Wide([0.0; 4]), |sum, k| weigh(sum, *weights.add(position(k)), values[k]));
    barrier();
    if lane() < HEAD {
        let parts = (0..GROUPS).map(|group| *partial.cast::<f32>().add(group * HEAD + lane()));
        *y.add(head * HEAD + lane()) = parts.sum::<f32>() * scale;
    }
}
