//! Grid handlers as a user would write them.

use sentinel_kernel::{Block, Command, Fault, Grid, Handler, In, InOut, InOwn, bf16, table};
use sentinel_ops::MatVec;

use crate::mix;

/// Mixes each element of `x` into the same one of `y`.
#[derive(Command)]
pub struct MixOwn<'a, const N: u32> {
    /// The argument, from 0 to 0.5.
    pub a: f32,
    /// The input.
    pub x: InOwn<'a, f32>,
    /// The input and output.
    pub y: InOut<'a, f32>,
}

impl<const N: u32> Handler for MixOwn<'_, N> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let x = self.x.share(lanes);
        for (i, y) in self.y.share(lanes) {
            *y = mix(N, x[i], *y, self.a);
        }
        Ok(())
    }
}

/// Writes `from[i % from.len()] + add` to each element.
#[derive(Command)]
pub struct Spread<'a> {
    /// The addend.
    pub add: u32,
    /// The input.
    pub from: In<'a, u32>,
    /// The output.
    pub to: InOut<'a, u32>,
}

impl Handler for Spread<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let from = self.from.view(lanes);
        for (i, to) in self.to.share(lanes) {
            *to = from[(i as u32 % from.len() as u32) as usize].wrapping_add(self.add);
        }
        Ok(())
    }
}

/// Writes `from[i * stride]` to each element.
#[derive(Command)]
pub struct Sample<'a> {
    /// The distance between samples.
    pub stride: u32,
    /// The input.
    pub from: In<'a, u32>,
    /// The output.
    pub to: InOut<'a, u32>,
}

impl Handler for Sample<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let from = self.from.view(lanes);
        for (i, to) in self.to.share(lanes) {
            *to = from[i * self.stride as usize];
        }
        Ok(())
    }
}

/// Replies with the sum of the elements, each plus `add`.
#[derive(Command)]
pub struct Total<'a> {
    /// The addend.
    pub add: u32,
    /// The elements.
    pub of: InOwn<'a, u32>,
}

impl Handler<u32> for Total<'_> {
    type Scope = Grid;
    const COMBINE: Option<fn(u32, u32) -> u32> = Some(|a, b| a + b);

    fn run(self, lanes: &Grid) -> Result<u32, Fault> {
        Ok(self.of.share(lanes).map(|element| element + self.add).sum())
    }
}

table!(
    /// The handlers of the `work.grid_*` rows.
    pub Grids { MixOwn<0>, MixOwn<1>, MixOwn<2>, MixOwn<3>, Spread, Sample, Total, MatVec<bf16> }
);
