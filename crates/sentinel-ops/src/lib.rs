//! Stock handlers, and models for your own. Open a bus on [`Ops`] or [`TensorOps`], or
//! list them in your own table.
//!
//! Those that go element by element have grid scope, so they use every block that the bus has.
#![no_std]
#![forbid(unsafe_code)]

mod argmax;
mod matvec;
mod scan;
mod softmax;
mod transpose;

use sentinel_kernel::{
    Block, Command, Fault, Grid, Handler, In, InOut, Pod, Warp, bf16, f16, table,
};

pub use argmax::{Argmax, Peak};
pub use matvec::{MatVec, dot};
pub use scan::{PrefixSum, RUN, RunSums};
pub use softmax::Softmax;
pub use transpose::Transpose;

/// Sets every element to `value`.
#[derive(Command)]
pub struct Fill<'a, T: Pod> {
    /// The elements.
    pub to: InOut<'a, T>,
    /// Their new value.
    pub value: T,
}

impl<T: Pod> Handler for Fill<'_, T> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        for (_, element) in self.to.share(lanes) {
            *element = self.value;
        }
        Ok(())
    }
}

/// Copies one buffer to another of the same length, in either memory.
#[derive(Command)]
pub struct CopyTo<'a, T: Pod> {
    /// The source.
    pub from: In<'a, T>,
    /// The destination.
    pub to: InOut<'a, T>,
}

impl<T: Pod> Handler for CopyTo<'_, T> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        Fault::unless(self.from.len() == self.to.len(), "the buffers differ in length")?;
        self.to.share(lanes).update([self.from.view(lanes)], |_, [from]| from);
        Ok(())
    }
}

/// `sum = a + b`, element by element.
#[derive(Command)]
pub struct VectorAdd<'a> {
    /// One addend.
    pub a: In<'a, f32>,
    /// The other.
    pub b: In<'a, f32>,
    /// The result.
    pub sum: InOut<'a, f32>,
}

impl Handler for VectorAdd<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let len = self.sum.len();
        Fault::unless(self.a.len() == len && self.b.len() == len, "the vectors differ in length")?;
        self.sum.share(lanes).update([self.a.view(lanes), self.b.view(lanes)], |_, [a, b]| a + b);
        Ok(())
    }
}

/// `y += a * x`, element by element.
#[derive(Command)]
pub struct Saxpy<'a> {
    /// The factor.
    pub a: f32,
    /// The vector that it scales.
    pub x: In<'a, f32>,
    /// The vector that is added to.
    pub y: InOut<'a, f32>,
}

impl Handler for Saxpy<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        Fault::unless(self.x.len() == self.y.len(), "the vectors differ in length")?;
        self.y.share(lanes).update([self.x.view(lanes)], |y, [x]| y + self.a * x);
        Ok(())
    }
}

/// Replies with the sum of a vector.
#[derive(Command)]
pub struct Sum<'a> {
    /// The vector.
    pub x: In<'a, f32>,
}

impl Handler<f32> for Sum<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<f32, Fault> {
        let x = self.x.view(lanes);
        Ok(lanes.sum(lanes.indices(x.len()).map(|i| x[i]).sum()))
    }
}

table!(
    /// The stock handlers for vectors.
    pub Ops { Fill<u32>, Fill<f32>, CopyTo<u8>, CopyTo<u32>, CopyTo<f32>, VectorAdd, Saxpy, Sum }
);

table!(
    /// The stock handlers for matrices, and prefix sums. They take the driver longer to compile.
    pub TensorOps {
        MatVec<f32>, MatVec<f16>, MatVec<bf16>, Softmax<Warp>, Softmax<Block>, Transpose<f32>,
        RunSums<f32>, PrefixSum<f32>, RunSums<u32>, PrefixSum<u32>, Argmax,
    }
);
