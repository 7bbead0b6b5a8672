//! Block and warp handlers as a user would write them, with plain `for` loops.

use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, Warp, math, table};

use crate::mix;

/// Blends `x` into `y`.
#[derive(Command)]
pub struct Blend<'a, const N: u32> {
    /// The argument, from 0 to 0.5.
    pub a: f32,
    /// The input.
    pub x: In<'a, f32>,
    /// The input and output.
    pub y: InOut<'a, f32>,
}

impl<const N: u32> Handler for Blend<'_, N> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let x = self.x.view(lanes);
        for (i, y) in self.y.share(lanes) {
            *y = mix(N, x[i], *y, self.a);
        }
        Ok(())
    }
}

/// Writes `a` times `x` to `y`.
#[derive(Command)]
pub struct Scale<'a> {
    /// The factor.
    pub a: f32,
    /// The input.
    pub x: In<'a, f32>,
    /// The output.
    pub y: InOut<'a, f32>,
}

impl Handler for Scale<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let x = self.x.view(lanes);
        for (i, y) in self.y.share(lanes) {
            *y = self.a * x[i];
        }
        Ok(())
    }
}

/// Divides `x` by its root mean square, and multiplies it by `gain`.
#[derive(Command)]
pub struct Normalize<'a> {
    /// The root mean square of the result.
    pub gain: f32,
    /// The input and output.
    pub x: InOut<'a, f32>,
}

impl Handler for Normalize<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let len = self.x.len() as f32;
        let (mut x, mut squares) = (self.x.share(lanes), 0.0);
        for (_, x) in x.iter_mut() {
            squares += *x * *x;
        }
        let factor = self.gain / math::sqrt(lanes.sum(squares) / len);
        for (_, x) in x {
            *x *= factor;
        }
        Ok(())
    }
}

macro_rules! sums {
    ($($name:ident on $scope:ident),*) => {$(
        /// Replaces its value `count` times by the mean over the lanes of that plus their index.
        #[derive(Command)]
        pub struct $name {
            /// The number of sums.
            pub count: u32,
            /// The first value.
            pub value: f32,
        }

        impl Handler<f32> for $name {
            type Scope = $scope;

            fn run(self, lanes: &$scope) -> Result<f32, Fault> {
                let (index, part) = (lanes.index() as f32, 1.0 / lanes.count() as f32);
                Ok((0..self.count).fold(self.value, |value, _| lanes.sum(value + index) * part))
            }
        }
    )*};
}

sums!(WarpSums on Warp, BlockSums on Block);

table!(#[doc = "The table."] pub Steps {
    Blend<0>, Blend<1>, Blend<2>, Blend<3>, Scale, Normalize, WarpSums, BlockSums
});
