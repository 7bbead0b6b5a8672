//! Handlers for work across blocks: with barriers, without, and with a reply from all.

use sentinel_kernel::{Command, Fault, Handler, InOut, InOwn};

use super::{Grid, On, Teamed, stepped};

/// Steps each element, with the one at its index in another buffer as the salt, or else with 0.
#[derive(Command)]
pub struct Shadow<'a>(pub InOut<'a, u32>, pub InOwn<'a, u32>);

impl Handler for Shadow<'_> {
    type Scope = On<Grid>;

    fn run(self, lanes: &On<Grid>) -> Result<(), Fault> {
        let from = self.1.share(lanes);
        for (i, element) in self.0.share(lanes) {
            *element = stepped(*element, from.get(i).copied().unwrap_or(0));
        }
        Ok(())
    }
}

/// As [`Step`](super::Step), with two elements to a lane.
#[derive(Command)]
pub struct StepPairs<'a>(pub InOut<'a, [u32; 2]>, pub u32);

impl Handler for StepPairs<'_> {
    type Scope = On<Grid>;

    fn run(self, lanes: &On<Grid>) -> Result<(), Fault> {
        for (_, [a, b]) in self.0.share(lanes) {
            (*a, *b) = (stepped(*a, self.1), stepped(*b, self.1));
        }
        Ok(())
    }
}

/// Replies with the [`digest`](super::digest) of the elements, to which each lane adds its own.
#[derive(Command)]
pub struct Tally<'a>(pub InOwn<'a, u32>);

impl Handler<u32> for Tally<'_> {
    type Scope = On<Grid>;
    const COMBINE: Option<fn(u32, u32) -> u32> = Some(u32::wrapping_add);

    fn run(self, lanes: &On<Grid>) -> Result<u32, Fault> {
        Ok(self.0.share(lanes).copied().fold(0, u32::wrapping_add))
    }
}

/// The first and last of some lanes, 1 if each followed the one before, and the bits of a float sum.
pub type Chain = [u32; 4];

command!(
    /// Replies with the [`Chain`] of all lanes, each of which adds its element. One that has none
    /// panics, and one whose element is negative fails.
    Link(terms: InOwn<'a, f32>)
);

impl<W: Teamed> Handler<Chain> for Link<'_, W> {
    type Scope = On<W>;
    const COMBINE: Option<fn(Chain, Chain) -> Chain> = Some(|a, b| {
        let sum = f32::from_bits(a[3]) + f32::from_bits(b[3]);
        [a[0], b[1], a[2] & b[2] & u32::from(a[1] + 1 == b[0]), sum.to_bits()]
    });

    fn run(self, lanes: &On<W>) -> Result<Chain, Fault> {
        let (index, term) = (lanes.index() as u32, self.terms.share(lanes)[lanes.index()]);
        Fault::unless(term >= 0.0, "a term is negative")?;
        Ok([index, index, 1, term.to_bits()])
    }
}
