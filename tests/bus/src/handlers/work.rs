//! Handlers that compute something, in ways that show order and who took part.

use sentinel_kernel::{Atomics, Command, Fault, Handler, In, InOut};

use super::{Block, Grid, On, Teamed};

/// What [`Step`] makes of an element. Losing, repeating or swapping steps changes the result.
#[inline(always)]
pub fn stepped(value: u32, salt: u32) -> u32 {
    value.wrapping_mul(0x9e37_79b1).wrapping_add(salt)
}

command!(
    /// Replaces each element with [`stepped`] of it.
    Step(to: InOut<'a, u32>, salt: u32)
);

impl<W: Teamed> Handler for Step<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        for (_, element) in self.to.share(lanes) {
            *element = stepped(*element, self.salt);
        }
        Ok(())
    }
}

/// The salt that [`Blend`] gives the element at `index`: one that another lane wrote.
#[inline(always)]
pub fn mirrored(from: &[u32], index: usize) -> u32 {
    from.iter().rev().nth(index).copied().unwrap_or(0)
}

command!(
    /// Steps each element, with salts [`mirrored`] from another buffer.
    Blend(to: InOut<'a, u32>, from: In<'a, u32>)
);

impl<W: Teamed> Handler for Blend<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let from = self.from.view(lanes);
        for (i, element) in self.to.share(lanes) {
            *element = stepped(*element, mirrored(from, i));
        }
        Ok(())
    }
}

/// What [`Digest`] replies.
pub fn digest(elements: &[u32]) -> u32 {
    elements.iter().copied().fold(0, u32::wrapping_add)
}

command!(
    /// Replies with the wrapping sum of the elements.
    Digest(of: In<'a, u32>)
);

impl<W: Teamed> Handler<u32> for Digest<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<u32, Fault> {
        let (team, elements) = (W::team(lanes), self.of.view(lanes));
        let own = elements.iter().skip(team.index()).step_by(team.count());
        Ok(team.reduce(own.copied().fold(0, u32::wrapping_add), u32::wrapping_add))
    }
}

command!(
    /// Has each lane write its index and the number of lanes, then its team's sum and maximum of
    /// indices, whether any is 5, and the index of its next team mate.
    Survey(to: InOut<'a, [u32; 6]>)
);

impl<W: Teamed> Handler for Survey<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let (team, index) = (W::team(lanes), lanes.index() as u32);
        let answers = [
            index,
            lanes.count() as u32,
            team.sum(index),
            team.reduce(index, u32::max),
            team.any(index == 5).into(),
            team.exchange(index, (team.index() + 1) % team.count()),
        ];
        for (_, element) in self.to.share(lanes) {
            *element = answers;
        }
        Ok(())
    }
}

command!(
    /// Gives each lane its next team mate's element, through the far end of the scratch memory.
    Rotate(elements: InOut<'a, u32>)
);

impl<W: Teamed> Handler for Rotate<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let (team, mut share) = (W::team(lanes), self.elements.share(lanes));
        let own = share.get_mut(lanes.index());
        let own = own.ok_or(Fault::new("each lane needs an element"))?;
        let scratch = team.scratch::<u32>();
        let cell = |lane: usize| &scratch[scratch.len() - 1 - lane % team.count()];
        cell(team.index()).set(*own);
        team.barrier();
        *own = cell(team.index() + 1).get();
        Ok(())
    }
}

command!(
    /// Branches on an odd element, meets at a barrier, and branches the same way again, which tempts
    /// a compiler to copy the barrier into both arms. Each odd element becomes its team's count of them.
    Branch(elements: InOut<'a, u32>)
);

impl<W: Teamed> Handler for Branch<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let (team, mut share) = (W::team(lanes), self.elements.share(lanes));
        let count = &team.scratch::<u32>()[0];
        if team.index() == 0 {
            count.set(0);
        }
        team.barrier();
        let odd = share.get_mut(lanes.index()).filter(|own| **own % 2 == 1);
        if odd.is_some() {
            count.fetch_add(1);
        }
        team.barrier();
        if let Some(own) = odd {
            *own = count.get();
        }
        Ok(())
    }
}

/// Counts each value in the bin that it indexes.
#[derive(Command)]
pub struct Histogram<'a>(pub In<'a, u32>, pub Atomics<'a, u32>);

impl Handler for Histogram<'_> {
    type Scope = On<Grid>;

    fn run(self, lanes: &On<Grid>) -> Result<(), Fault> {
        let (values, bins) = (self.0.view(lanes), self.1.view(lanes));
        for i in lanes.indices(values.len()) {
            bins[values[i] as usize].fetch_add(1);
        }
        Ok(())
    }
}

/// Has every lane add 1 to the first word. It has no loop, but in pinned memory it is slow.
#[derive(Command)]
pub struct Count<'a>(pub Atomics<'a, u32>);

impl Handler for Count<'_> {
    type Scope = On<Block>;

    fn run(self, lanes: &On<Block>) -> Result<(), Fault> {
        self.0.view(lanes)[0].fetch_add(1);
        Ok(())
    }
}
