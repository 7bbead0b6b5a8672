//! Plain loops, whose loads a GPU starts several turns ahead.

use sentinel_kernel::{Fault, Handler, In, InOut, table, width::Width};

use super::{Block, Grid, On, Thread, Warp};

command! {
    /// Sets `y[i]` to [`woven`] of itself, `x[i]`, `bytes[i]` and `i`.
    Weave(x: In<'a, u32>, bytes: In<'a, u8>, y: InOut<'a, u32>)
}

/// What [`Weave`] makes of an element.
pub fn woven(y: u32, x: u32, byte: u8, index: usize) -> u32 {
    (y.wrapping_mul(31) ^ x).wrapping_add(u32::from(byte) * index as u32)
}

impl<W: Width> Handler for Weave<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let (x, bytes) = (self.x.view(lanes), self.bytes.view(lanes));
        for (i, y) in self.y.share(lanes) {
            *y = woven(*y, x[i], bytes[i], i);
        }
        Ok(())
    }
}

command! {
    /// Each lane sums its part of `x`. Then each of its pairs becomes the next two running sums from there.
    Accumulate(x: In<'a, u32>, pairs: InOut<'a, [u32; 2]>)
}

impl<W: Width> Handler for Accumulate<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let x = self.x.view(lanes);
        let mut sum = lanes.indices(x.len()).fold(0, |sum: u32, i| sum.wrapping_add(x[i]));
        for (_, [a, b]) in self.pairs.share(lanes) {
            *a = a.wrapping_add(sum);
            *b = b.wrapping_add(*a);
            sum = *b;
        }
        Ok(())
    }
}

table!(
    /// The loops, at each width.
    pub Loops {
        Weave<Thread>, Weave<Warp>, Weave<Block>, Weave<Grid>,
        Accumulate<Thread>, Accumulate<Warp>, Accumulate<Block>, Accumulate<Grid>,
    }
);
