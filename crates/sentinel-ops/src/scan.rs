//! Prefix sums. Blocks cannot wait for each other, so a long vector takes two commands.

use core::ops::Add;

use sentinel_kernel::{Block, Command, Fault, Grid, Handler, In, NoState, Pod, Rows, Shared};

/// The elements that a block sums at a time.
pub const RUN: usize = 1024;

/// The sum of each [`RUN`] elements of a vector, for a [`PrefixSum`].
#[derive(Command)]
pub struct RunSums<'a, T: Pod> {
    /// The vector.
    pub x: In<'a, T>,
    /// One for each run, counting a short last one, as `rows(1)`.
    pub sums: Rows<'a, T, Block>,
}

impl<T: Pod + Add<Output = T>> Handler for RunSums<'_, T> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let (x, block) = (self.x.view(lanes), lanes.block());
        let fits = self.sums.columns() == 1 && self.sums.len() == x.len().div_ceil(RUN);
        Fault::unless(fits, "there must be a row of one sum for each run")?;
        for (run, mut sum) in self.sums.share(lanes) {
            let x = &x[run * RUN..];
            let own = block.fold(&x[..x.len().min(RUN)], T::zeroed(), |sum, _, x| sum + x);
            let total = block.sum(own);
            if let Some(sum) = sum.get_mut(0) {
                *sum = total;
            }
        }
        Ok(())
    }
}

/// `y[i] = x[0] + .. + x[i]`. It needs scratch memory for 1056 elements.
///
/// The order of the additions depends on the bus's lanes and blocks, and on nothing else.
#[derive(Command)]
pub struct PrefixSum<'a, T: Pod> {
    /// The vector.
    pub x: In<'a, T>,
    /// What [`RunSums`] gave. The last is not used and may be left out, so one run needs none.
    pub sums: In<'a, T>,
    /// The result, as `ragged_rows(RUN)`.
    pub y: Rows<'a, T, Block>,
}

impl<T: Pod + Add<Output = T>> Handler for PrefixSum<'_, T> {
    type Scope = Grid<NoState, [Shared<T>; RUN + RUN / 32]>;

    fn run(self, lanes: &Self::Scope) -> Result<(), Fault> {
        let (x, sums, block) = (self.x.view(lanes), self.sums.view(lanes), lanes.block());
        Fault::unless(self.y.columns() == RUN, "the result must have rows of `RUN`")?;
        Fault::unless(self.y.len() == x.len(), "the vectors differ in length")?;
        Fault::unless(sums.len() + 1 >= x.len().div_ceil(RUN), "a run's sum is missing")?;
        // The gaps put the starts of the lanes' pieces in different banks.
        let staged = |i: usize| &lanes.shared()[i % RUN + i % RUN / 32];
        let piece = (RUN as u32).div_ceil(block.count() as u32) as usize;
        let (mut counted, mut carried) = (0, T::zeroed());
        for (run, y) in self.y.share(lanes) {
            let (x, skipped) = (&x[run * RUN..], &sums[counted..run]);
            let x = &x[..x.len().min(RUN)];
            block.for_each(x, |i, x| staged(i).set(x));
            // This is also the barrier after staging.
            carried = carried + block.sum(block.fold(skipped, T::zeroed(), |sum, _, x| sum + x));
            counted = run;

            let start = block.index() * piece;
            let own = start..x.len().min(start + piece);
            let own_sum = own.clone().fold(T::zeroed(), |sum, i| sum + staged(i).get());
            let mut sum = carried + block.prefix_sum(own_sum).0;
            for i in own {
                sum = sum + staged(i).get();
                staged(i).set(sum);
            }
            block.barrier();
            // Each lane reads just the places that it will set in the next run.
            for (i, y) in y {
                *y = staged(i).get();
            }
        }
        Ok(())
    }
}
