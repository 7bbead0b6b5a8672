//! A stencil and the layers of a transformer, and tables of them with the stock handlers.
#![allow(missing_docs, reason = "each field is explained by its command")]

use sentinel_kernel::math::{fast, mul_add};
use sentinel_kernel::{
    Block, Command, Fault, Grid, Handler, In, InOut, NoState, Rows, Scratch, Shared, Tiles, Warp,
    Wide, Widen, bf16, gather, table,
};
use sentinel_ops::{Argmax, MatVec, PrefixSum, RunSums, Softmax, Transpose};

/// One step of diffusion: a point's new value, from its own and its four neighbours'.
#[inline(always)]
pub fn diffuse(at: impl Fn([i32; 2]) -> f32) -> f32 {
    0.5 * at([0, 0]) + 0.125 * ((at([-1, 0]) + at([1, 0])) + (at([0, -1]) + at([0, 1])))
}

#[derive(Command)]
pub struct Stencil<'a> {
    pub from: In<'a, f32>,
    pub to: Tiles<'a, f32, Block, 16, 64>,
}

impl Handler for Stencil<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let from = self.from.matrix(lanes, self.to.shape());
        for tile in self.to.share(lanes) {
            tile.fill_with(|place| diffuse(|offset| *from.clamped(place, offset)));
        }
        Ok(())
    }
}

pub type Weights = Wide<bf16, 8>;
pub type Quad = Wide<f32, 4>;

/// The width of an attention head.
pub const HEAD: usize = 64;
/// A head's quads.
pub const QUADS: usize = HEAD / 4;
/// The positions that attention sees.
pub const CONTEXT: usize = 128;
/// The lanes of a block, on the bus and in the graphs.
pub const LANES: usize = 256;

/// A token's row of the embedding.
#[derive(Command)]
pub struct Embed<'a> {
    pub row: In<'a, bf16>,
    pub x: InOut<'a, f32>,
}

impl Handler for Embed<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        self.x.share(lanes).update([self.row.view(lanes)], |_, [value]| value.widen());
        Ok(())
    }
}

/// A [`Linear`] layer that normalises its input.
pub const NORMED: u8 = 0;
/// One that also applies a GELU to its output.
pub const ACTIVATED: u8 = 1;
/// One that only adds to its output.
pub const RESIDUAL: u8 = 2;

/// Adds eight products to the first sum, and the squares of their inputs to the second.
#[inline(always)]
pub fn accumulate(mut sums: [f32; 2], weights: Weights, x: Wide<f32, 8>) -> [f32; 2] {
    for (weight, x) in weights.widen().iter().zip(x.iter()) {
        sums = [mul_add(*weight, *x, sums[0]), mul_add(*x, *x, sums[1])];
    }
    sums
}

/// A layer's output, from its sums over `len` inputs. Only a residual layer uses the `old` one.
#[inline(always)]
pub fn output<const KIND: u8>([product, squares]: [f32; 2], len: usize, old: f32) -> f32 {
    let normed = product * fast::rsqrt(squares * fast::recip(len as f32) + 1e-5);
    match KIND {
        NORMED => normed,
        ACTIVATED => normed * fast::recip(1.0 + fast::exp(-1.702 * normed)),
        _ => old + product,
    }
}

#[derive(Command)]
pub struct Linear<'a, const KIND: u8> {
    pub weights: In<'a, Weights>,
    pub x: In<'a, Wide<f32, 8>>,
    pub y: Rows<'a, f32, Warp>,
}

impl<const KIND: u8> Handler for Linear<'_, KIND> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let (x, warp) = (self.x.view(lanes), lanes.warp());
        let weights = self.weights.matrix(lanes, [self.y.len(), x.len()]);
        for (row, mut y) in self.y.share(lanes) {
            let old = y.get_mut(0).map_or(0.0, |y| *y);
            let [product, squares] =
                warp.fold((weights.row(row), x), [0.0; 2], |sums, _, (w, x)| {
                    accumulate(sums, w, x)
                });
            let sums = match KIND {
                RESIDUAL => [warp.sum(product), 0.0],
                _ => warp.reduce([product, squares], |a, b| [a[0] + b[0], a[1] + b[1]]),
            };
            if let Some(y) = y.get_mut(0) {
                *y = output::<KIND>(sums, 8 * x.len(), old);
            }
        }
        Ok(())
    }
}

/// The score of a key for a query.
#[inline(always)]
pub fn score(query: &[Quad; QUADS], key: &[Quad; QUADS]) -> f32 {
    let mut sums = [0.0; 4];
    for (query, key) in query.iter().zip(key) {
        let (query, key) = (*query, *key);
        (0..4).for_each(|i| sums[i] = mul_add(query[i], key[i], sums[i]));
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])) * 0.125
}

/// `sum + weight * value`.
#[inline(always)]
pub fn weigh(mut sum: Quad, weight: f32, value: Quad) -> Quad {
    (0..4).for_each(|i| sum[i] = mul_add(weight, value[i], sum[i]));
    sum
}

/// The last position's attention, with a block to each head.
#[derive(Command)]
pub struct Attend<'a> {
    /// A row for each position: every head's query, then their keys, then their values.
    pub cache: In<'a, [Quad; QUADS]>,
    pub y: Rows<'a, f32, Block>,
}

#[derive(Scratch)]
pub struct Attention {
    weights: [Shared<f32>; CONTEXT],
    partial: [[Shared<Quad>; QUADS]; LANES / QUADS],
}

impl Handler for Attend<'_> {
    type Scope = Grid<NoState, Attention>;

    fn run(self, lanes: &Self::Scope) -> Result<(), Fault> {
        let (block, Attention { weights, partial }) = (lanes.block(), lanes.shared());
        let (lane, heads) = (block.index(), self.y.len() / HEAD);
        let cache = self.cache.matrix(lanes, [CONTEXT, 3 * heads]);
        for (head, y) in self.y.share(lanes) {
            let query = &cache[[CONTEXT - 1, head]];
            let own =
                cache.get([lane, heads + head]).map_or(f32::NEG_INFINITY, |key| score(query, key));
            let weight = fast::exp(own - block.reduce(own, f32::max));
            if let Some(place) = weights.get(lane) {
                place.set(weight);
            }
            let scale = fast::recip(block.sum(weight));
            let values =
                gather(CONTEXT * QUADS, |i| cache[[i / QUADS, 2 * heads + head]][i % QUADS]);
            let sum = block.fold(values, Wide([0.0; 4]), |sum, i, value| {
                weigh(sum, weights[i / QUADS % CONTEXT].get(), value)
            });
            partial[lane / QUADS][lane % QUADS].set(sum);
            block.barrier();
            for (column, y) in y {
                let zero = Wide([0.0; 4]);
                let sum = partial
                    .iter()
                    .fold(zero, |sum, part| weigh(sum, scale, part[column / 4].get()));
                *y = pick(sum, column % 4);
            }
        }
        Ok(())
    }
}

/// `quad[index]`, which as such would go through local memory.
#[inline(always)]
pub fn pick(Wide([a, b, c, d]): Quad, index: usize) -> f32 {
    let (low, high) = if index.is_multiple_of(2) { (a, c) } else { (b, d) };
    if index < 2 { low } else { high }
}

table!(pub Steps {
    Softmax<Warp>, Softmax<Block>, MatVec<bf16>, Transpose<f32>, RunSums<f32>, PrefixSum<f32>, Stencil, Argmax
});

table!(pub Transformer { Embed, Linear<NORMED>, Linear<ACTIVATED>, Linear<RESIDUAL>, Attend, Argmax });
