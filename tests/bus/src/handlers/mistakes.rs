//! A handler that goes wrong on request.

use core::hint::black_box;
use core::ops::Range;

use sentinel_kernel::{Fault, Handler, InOut};

use super::{On, Teamed};

/// What a guilty lane does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// Returns a fault whose code is its index.
    Fail,
    /// Calls `panic!`.
    Panic,
    /// Indexes out of bounds.
    Overrun,
    /// Returns early, and well.
    Leave,
    /// Waits at a barrier of its own.
    Loiter,
    /// Takes a sum of its own in place of the others' second reduction.
    Stray,
    /// Panics while it combines two values of a reduction that all lanes take part in.
    Choke,
}

impl Mistake {
    /// Has `guilty` lanes make this mistake, between two reductions if `among_barriers`.
    pub fn by(self, guilty: Range<u32>, among_barriers: bool) -> Plot {
        [self as u32, guilty.start, guilty.end, among_barriers.into()]
    }
}

/// What [`Mistake::by`] gives.
pub type Plot = [u32; 4];

command!(
    /// Follows a plot. It claims to write a buffer, and leaves it as it is.
    Misbehave(claimed: InOut<'a, u32>, plot: Plot)
);

impl<W: Teamed> Handler for Misbehave<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        let [mistake, first, end, among_barriers] = self.plot;
        let (team, index) = (W::team(lanes), lanes.index() as u32);
        if among_barriers != 0 {
            team.sum(index);
        }
        let is_guilty = (first..end).contains(&index);
        if mistake == Mistake::Choke as u32 {
            team.reduce(
                index,
                |a, b| if is_guilty { unreachable!("asked to choke") } else { a ^ b },
            );
        } else if is_guilty {
            if mistake == Mistake::Fail as u32 {
                return Err(Fault::new("asked to fail").with_code(index));
            } else if mistake == Mistake::Panic as u32 {
                panic!("asked to panic");
            } else if mistake == Mistake::Overrun as u32 {
                black_box(self.plot[self.claimed.len() + end as usize + 4]);
            } else if mistake == Mistake::Leave as u32 {
                return Ok(());
            } else if mistake == Mistake::Stray as u32 {
                black_box(team.sum(1000u32));
                return Ok(());
            } else {
                team.barrier();
            }
        }
        if among_barriers != 0 {
            team.any(index == 0);
        }
        Ok(())
    }
}
