//! One block's membership of a launch: joining, barriers across blocks, and leaving.
//!
//! Other kernels may hold SMs, so a launch never assumes that all its blocks have started. The first
//! waits briefly for the rest, and those present do all the work.

use crate::arch::{self, SharedCell};
use crate::wire::{GridState, Launch, Link, MAX_QUEUES};

/// In [`GridState::started`]: too late to join. In [`GridState::news`]: a block has left, so all must.
const CLOSED: u64 = 1 << 63;

/// What the blocks tell each other at a barrier. It holds for all if it holds for any.
///
/// It is the part of the barrier's counter above the arrivals, and counts blocks in two fields.
#[derive(Clone, Copy, PartialEq)]
pub struct Verdict(u32);

impl Verdict {
    pub const GO_ON: Self = Self(0);

    #[inline(always)]
    pub fn new(leaving: bool, faulted: bool) -> Self {
        Self(u32::from(leaving) | u32::from(faulted) << 16)
    }

    #[inline(always)]
    pub fn leaving(self) -> bool {
        self.0 & 0xffff != 0
    }

    #[inline(always)]
    pub fn faulted(self) -> bool {
        self.0 >> 16 != 0
    }
}

/// What the other blocks want of this one.
#[derive(PartialEq)]
pub enum News {
    Nothing,
    /// One of them has announced a run of grid commands.
    Run,
    /// One of them has left.
    Closed,
}

/// A block's place among the others.
#[repr(C)]
pub struct GridSync {
    state: SharedCell<Link<GridState>>,
    pub rank: SharedCell<u32>,
    pub present: SharedCell<u32>,
    /// The runs that it has joined.
    runs: SharedCell<u32>,
    /// The barriers that it has reached.
    turn: SharedCell<u32>,
}

impl GridSync {
    /// Joins the launch. Returns false if the others have begun without this block.
    #[inline(always)]
    pub fn enter(&self, launch: Launch) -> bool {
        let (settings, state) = (&launch.context.get().settings, &launch.context.get().grid);
        let (mut rank, mut present) = (0, 1);
        if settings.blocks > 1 {
            rank = state.started.add(1);
            if rank & CLOSED != 0 {
                return false;
            }
            if rank == 0 {
                let deadline = arch::now() + settings.patience_ns;
                while state.started.load() < settings.blocks && arch::now() < deadline {
                    arch::spin();
                }
                state.present.release(state.started.raise(CLOSED));
            }
            while state.present.acquire() == 0 {
                arch::spin();
            }
            present = state.present.load();
        }
        self.state.set(Link::within(state));
        self.rank.set(rank as u32);
        self.present.set(present as u32);
        self.runs.set(0);
        self.turn.set(0);
        true
    }

    #[inline(always)]
    pub fn state(&self) -> &'static GridState {
        self.state.get().get()
    }

    #[inline(always)]
    pub fn alone(&self) -> bool {
        self.present.get() == 1
    }

    #[inline(always)]
    pub fn news(&self) -> News {
        // Relaxed, since an acquire would keep emptying the workers' L1.
        match if self.alone() { 0 } else { self.state().news.load() } {
            news if news & CLOSED != 0 => News::Closed,
            news if news as u32 != self.runs.get() => News::Run,
            _ => News::Nothing,
        }
    }

    /// Notes that this block has had its first turn, or needs none.
    #[inline(always)]
    pub fn served(&self) {
        if !self.alone() {
            self.state().served.signal(1);
        }
    }

    /// Whether every block has. One that left sooner could fail every attempt at a grid command.
    #[inline(always)]
    pub fn all_served(&self) -> bool {
        self.alone() || self.state().served.load() == u64::from(self.present.get())
    }

    /// Claims the right to lead a run.
    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        self.state().lock.raise(1) == 0
    }

    #[inline(always)]
    pub fn unlock(&self) {
        self.state().lock.release(0);
    }

    /// Announces the run that the mailbox now holds.
    #[inline(always)]
    pub fn announce(&self) {
        self.state().news.signal(1);
    }

    /// Waits until every block is ready for the current run. Fails if one has left instead.
    ///
    /// All who wait get the same answer: the first block to leave either never comes here, or has
    /// been through the whole run with everyone.
    #[inline(always)]
    pub fn join(&self) -> bool {
        self.runs.set(self.runs.get().wrapping_add(1));
        self.barrier(|| Verdict::GO_ON, true).is_some()
    }

    /// Waits until every block has finished a command. `own` is asked as late as possible.
    #[inline(always)]
    pub fn meet(&self, own: impl FnOnce() -> Verdict) -> Verdict {
        self.barrier(own, false).unwrap_or(Verdict::GO_ON)
    }

    #[inline(always)]
    fn barrier(&self, own: impl FnOnce() -> Verdict, may_fail: bool) -> Option<Verdict> {
        let (state, turn, present) = (self.state(), self.turn.get(), self.present.get());
        let counter = |turn: u32| &state.barriers[turn as usize % state.barriers.len()];
        counter(turn).signal(u64::from(own().0) << 32 | 1);
        self.turn.set(turn.wrapping_add(1));
        // Everyone has left the barrier before the last, whose counter serves the one after the next.
        if self.rank.get() == 0 {
            counter(turn.wrapping_add(2)).store(0);
        }
        loop {
            let total = counter(turn).acquire();
            if total as u32 == present {
                return Some(Verdict((total >> 32) as u32));
            }
            if may_fail && state.news.load() & CLOSED != 0 {
                return None;
            }
            arch::spin();
        }
    }

    /// Tells the other blocks to leave too.
    #[inline(always)]
    pub fn close(&self) {
        if !self.alone() {
            self.state().news.raise(CLOSED);
        }
    }
}

/// Signs a block off, present or not. The last tidies up and, unless the launch is to be repeated,
/// tells the host.
#[inline(always)]
pub fn depart(launch: Launch) {
    let context = launch.context.get();
    let (settings, state) = (&context.settings, &context.grid);
    if state.gone.add(1) + 1 == settings.blocks {
        let [a, b, c, d] = &state.barriers;
        let words = [
            &state.started,
            &state.present,
            &state.served,
            &state.gone,
            &state.lock,
            &state.news,
            a,
            b,
            c,
            d,
        ];
        words.iter().for_each(|word| word.store(0));
        if context.positions[launch.goal_queue as usize % MAX_QUEUES].load() < launch.goal {
            context.repeats.add(1);
        } else {
            context.repeats.store(0);
            settings.signals.get().ended.release(context.ended.add(1) + 1);
        }
    }
}
