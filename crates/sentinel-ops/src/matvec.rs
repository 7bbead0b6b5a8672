//! A matrix by a vector, with a warp to each row.

use sentinel_kernel::math::mul_add;
use sentinel_kernel::{
    Command, Fault, Grid, Handler, In, Pod, Rows, Team, Warp, Wide, Widen, width,
};

/// `y = matrix * x`, for a matrix of `f32`, `f16` or `bf16`.
///
/// It is fastest if both inputs start at a multiple of 16 bytes, and `x` is a multiple of 8 long.
#[derive(Command)]
pub struct MatVec<'a, T: Pod> {
    /// A row for each element of `y`, and a column for each of `x`.
    pub matrix: In<'a, T>,
    /// The vector.
    pub x: In<'a, f32>,
    /// The result, as `rows(1)`.
    pub y: Rows<'a, f32, Warp>,
}

impl<T: Widen> Handler for MatVec<'_, T>
where
    Wide<T, 8>: Pod,
{
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let shape = [self.y.len(), self.x.len()];
        Fault::unless(self.y.columns() == 1, "the result must have rows of one element")?;
        Fault::unless(
            shape[0] * shape[1] == self.matrix.len(),
            "the matrix does not fit the vectors",
        )?;
        let (matrix, x) = (self.matrix.matrix(lanes, shape), self.x.view(lanes));
        for (row, mut y) in self.y.share(lanes) {
            let product = dot(lanes.warp(), matrix.row(row), x);
            if let Some(y) = y.get_mut(0) {
                *y = product;
            }
        }
        Ok(())
    }
}

/// The dot product of two vectors, which each lane of the warp gets.
///
/// # Panics
///
/// If they differ in length.
#[track_caller]
#[inline(always)]
pub fn dot<T: Widen>(warp: &Team<width::Warp>, weights: &[T], x: &[f32]) -> f32
where
    Wide<T, 8>: Pod,
{
    let own = match (Wide::<T, 8>::slice(weights), Wide::<f32, 8>::slice(x)) {
        (Some(weights), Some(x)) => {
            // Two sums halve the chain of dependent additions.
            let [even, odd] = warp.fold((weights, x), [0.0; 2], |mut sums, _, (weights, x)| {
                for (i, weight) in weights.widen().iter().enumerate() {
                    sums[i % 2] = mul_add(*weight, x[i], sums[i % 2]);
                }
                sums
            });
            even + odd
        }
        _ => warp.fold((weights, x), 0.0, |sum, _, (weight, x)| mul_add(weight.widen(), x, sum)),
    };
    warp.sum(own)
}
