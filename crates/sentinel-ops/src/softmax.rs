//! The softmax of each row of a matrix.

use sentinel_kernel::math::fast;
use sentinel_kernel::width::Together;
use sentinel_kernel::{Block, Command, Fault, Grid, Handler, In, Owner, Rows, Share, Team, Warp};

/// Each row of `y` becomes the exponentials of that row of `x`, divided by their sum.
///
/// `O` is `Warp` for many short rows, and `Block` for a few long ones. It uses [`fast::exp`], so the
/// last bits differ between backends.
#[derive(Command)]
pub struct Softmax<'a, O: Owner> {
    /// The scores. One of minus infinity gives 0, unless its whole row is such.
    pub x: In<'a, f32>,
    /// The result, which gives both their rows.
    pub y: Rows<'a, f32, O>,
}

macro_rules! with_a_row_to_each {
    ($($owner:ty: $team:ident),*) => {$(
        impl Handler for Softmax<'_, $owner> {
            type Scope = Grid;

            fn run(self, lanes: &Grid) -> Result<(), Fault> {
                Fault::unless(self.x.len() == self.y.len(), "the matrices differ in length")?;
                let (x, columns) = (self.x.view(lanes), self.y.columns());
                for (row, y) in self.y.share(lanes) {
                    let x = &x[row * columns..];
                    softmax(lanes.$team(), &x[..columns.min(x.len())], y);
                }
                Ok(())
            }
        }
    )*};
}

with_a_row_to_each!(Warp: warp, Block: block);

#[inline(always)]
fn softmax(team: &Team<impl Together>, x: &[f32], mut y: Share<'_, f32>) {
    let max = team.reduce(team.fold(x, f32::NEG_INFINITY, |max, _, x| max.max(x)), f32::max);
    let scale = fast::recip(team.sum(team.fold(x, 0.0, |sum, _, x| sum + fast::exp(x - max))));
    y.update([x], |_, [x]| fast::exp(x - max) * scale);
}
