//! One block's membership of a launch: joining, runs of grid commands, barriers, and leaving.
//!
//! Other kernels may hold SMs, so a launch never assumes that all its blocks have started. The first
//! waits briefly for the rest, and those present do all the work.
//!
//! Any block may stop after any step, and then the others do too. So a barrier can fail.

use super::messages::SharedBool;
use super::packets::Buffers;
use crate::arch::{self, SharedCell};
use crate::wire::{Control, GridState, Launch, Link, MAILBOX, MAX_QUEUES, Ring};

/// In [`GridState::started`]: too late to join.
const TOO_LATE: u64 = 1 << 63;

/// In [`GridState::barrier`]: the blocks that have stopped.
const STOPPED: u64 = 0xffff;
/// Above those: a command has a fault on record.
const FAULTED: u64 = 1 << 16;
/// In the high half, which wraps: one arrival.
const ARRIVAL: u64 = 1 << 32;

/// Packets of one queue, from a grid command on, which its block has the others go through too.
#[derive(Clone, Copy)]
pub struct Run {
    pub queue: u32,
    /// The queue's position after it.
    pub end: u64,
    pub packets: u32,
    /// It is one command, of which a block may have several parts to run, or none.
    pub by_parts: bool,
}

/// What the other blocks want of this one.
pub enum News {
    Nothing,
    /// One of them has announced this.
    Run(Run),
    /// One of them has stopped.
    Closed,
}

/// How a wait at a barrier has ended.
pub struct Barrier {
    /// If not, a block has stopped before it.
    pub is_passed: bool,
    /// Whether a command may have failed, in any block.
    pub faulted: bool,
}

/// A block's place among the others.
#[repr(C)]
pub struct GridSync {
    state: SharedCell<Link<GridState>>,
    pub rank: SharedCell<u32>,
    pub present: SharedCell<u32>,
    /// The mailbox's position after the last run that this block is through with.
    mail: SharedCell<u32>,
    /// The arrivals that complete its latest barrier.
    arrivals: SharedCell<u32>,
    /// The queue of the run that it follows.
    pub followed: SharedCell<u32>,
    /// Whether several blocks have queues, and so may want to lead.
    pub contested: SharedBool,
    /// Whether its workers can start a run with no help from the lead.
    pub ready: SharedBool,
    stopped: SharedBool,
}

impl GridSync {
    /// Joins the launch. Returns false if the others have begun without this block.
    #[inline(always)]
    pub fn enter(&self, launch: Launch) -> bool {
        let (settings, state) = (&launch.context.get().settings, &launch.context.get().grid);
        let (mut rank, mut present) = (0, 1);
        if settings.blocks > 1 {
            rank = state.started.add(1);
            if rank & TOO_LATE != 0 {
                return false;
            }
            if rank == 0 {
                let (deadline, [.., mail]) = (arch::now() + settings.patience_ns, state.run.load());
                while state.started.load() < settings.blocks && arch::now() < deadline {
                    arch::spin();
                }
                state.present.release(u64::from(mail) << 32 | state.started.raise(TOO_LATE));
            }
            present = state.present.acquire();
            while present == 0 {
                arch::spin();
                present = state.present.acquire();
            }
        }
        self.state.set(Link::within(state));
        self.rank.set(rank as u32);
        self.present.set(present as u32);
        self.mail.set((present >> 32) as u32);
        self.arrivals.set(0);
        self.contested.set(present as u32 > 1 && launch.queues > 1);
        self.ready.set(false);
        self.stopped.set(false);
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
        if self.alone() {
            return News::Nothing;
        }
        // Relaxed, since an acquire would keep emptying the workers' L1.
        let ([low, high, about, mail], closed) = (self.state().run.load(), self.is_closed());
        match mail.wrapping_sub(self.mail.get()) {
            _ if closed => News::Closed,
            0 => News::Nothing,
            packets => News::Run(Run {
                queue: about >> 1,
                end: u64::from(high) << 32 | u64::from(low),
                packets,
                by_parts: about & 1 != 0,
            }),
        }
    }

    /// Whether a block that is busy with a queue should look at the news.
    #[inline(always)]
    pub fn is_called(&self) -> bool {
        self.contested.get() && !matches!(self.news(), News::Nothing)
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
        !self.contested.get() || self.state().lock.raise(1) == 0
    }

    #[inline(always)]
    pub fn unlock(&self) {
        if self.contested.get() {
            self.state().lock.release(0);
        }
    }

    /// The mailbox, and the position in it of the current or next run.
    #[inline(always)]
    pub fn mailbox(&self) -> (Ring, u64) {
        (Ring::new(Link::within(&self.state().mailbox[0]), MAILBOX), self.mail.get().into())
    }

    /// Announces a run whose packets start at `start`, on `thread` out `of` as many that all call this.
    ///
    /// Every unit has a tag, so they need no order among them.
    #[inline(always)]
    pub fn announce(&self, run: Run, packets: &Buffers, start: u32, thread: u32, of: u32) {
        let ((mailbox, mail), mut unit) = (self.mailbox(), thread);
        while unit < 4 * run.packets {
            let (position, quarter) = (mail + u64::from(unit / 4), unit as usize % 4);
            let [a, b, c, control] = packets.at(start + unit / 4).0[quarter].get().0;
            let tag = control & !Control::LAP | mailbox.lap(position);
            mailbox.slot(position).units[quarter].store([a, b, c, tag]);
            unit += of;
        }
        if thread == 0 {
            arch::system_fence();
            let (about, end) = (run.queue << 1 | u32::from(run.by_parts), run.end);
            let mail = (mail as u32).wrapping_add(run.packets);
            self.state().run.store([end as u32, (end >> 32) as u32, about, mail]);
        }
    }

    /// Acquires what the leader had seen when it announced the current run.
    #[inline(always)]
    pub fn acquire_run(&self) {
        self.state().run.acquire_if(true, &mut [0; 4]);
    }

    /// Notes that this block is through with a run. Its leader never arrives at the last barrier.
    #[inline(always)]
    pub fn end_run(&self, packets: u32) {
        self.mail.set(self.mail.get().wrapping_add(packets));
        self.arrivals.set(self.arrivals.get().wrapping_sub(1));
    }

    /// Arrives at a barrier, after all that this block has written.
    #[inline(always)]
    pub fn arrive(&self) {
        self.release(true);
    }

    /// Releases all that this block has written to the whole GPU, and `arrives` or not.
    #[inline(always)]
    pub fn release(&self, arrives: bool) {
        self.state().barrier.signal(if arrives { ARRIVAL } else { 0 });
    }

    /// Turns to the next barrier, and gives the arrivals that complete it.
    #[inline(always)]
    pub fn next_barrier(&self) -> u32 {
        let arrivals = self.arrivals.get().wrapping_add(self.present.get());
        self.arrivals.set(arrivals);
        arrivals
    }

    /// Waits at the next barrier for every other block, or for one to stop.
    ///
    /// A leader that has not `arrived` keeps the others waiting until it does.
    #[inline(always)]
    pub fn wait(&self, arrived: bool) -> Barrier {
        let (barrier, arrivals) = (&self.state().barrier, self.next_barrier());
        let arrivals = arrivals.wrapping_sub((!arrived).into());
        loop {
            let word = barrier.acquire();
            let is_passed = ((word / ARRIVAL) as u32).wrapping_sub(arrivals) as i32 >= 0;
            if is_passed | (word & STOPPED != 0) {
                return Barrier { is_passed, faulted: word & FAULTED != 0 };
            }
            arch::spin();
        }
    }

    /// Tells whichever block leads a run that a command has a fault on record.
    #[inline(always)]
    pub fn note_fault(&self) {
        self.state().barrier.raise(FAULTED);
    }

    #[inline(always)]
    pub fn has_faults(&self) -> bool {
        self.state().barrier.acquire() & FAULTED != 0
    }

    /// For the leader, once its run is over and it has taken the faults.
    #[inline(always)]
    pub fn forget_faults(&self) {
        if self.has_faults() {
            self.state().barrier.signal(FAULTED.wrapping_neg());
        }
    }

    /// Says that this block runs no more commands, and has the others stop too.
    #[inline(always)]
    pub fn close(&self) {
        if !self.alone() && !self.stopped.get() {
            self.stopped.set(true);
            self.state().closed.store(1);
            self.state().barrier.signal(1);
        }
    }

    /// Whether any block has.
    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.state().closed.load() != 0
    }

    /// Whether every block has, this one included.
    #[inline(always)]
    pub fn all_closed(&self) -> bool {
        self.alone() || self.state().barrier.acquire() & STOPPED == u64::from(self.present.get())
    }
}

/// Signs a block off, present or not. The last tidies up and, unless the launch is to be repeated,
/// tells the host.
#[inline(always)]
pub fn depart(launch: Launch) {
    let context = launch.context.get();
    let (settings, state) = (&context.settings, &context.grid);
    if state.gone.add(1) + 1 == settings.blocks {
        let GridState { started, present, served, gone, lock, closed, barrier, .. } = state;
        [started, present, served, gone, lock, closed, barrier]
            .iter()
            .for_each(|word| word.store(0));
        if context.positions[launch.goal_queue as usize % MAX_QUEUES].load() < launch.goal {
            context.repeats.add(1);
        } else {
            context.repeats.store(0);
            // The host first: a launch that relieves this one goes on at the second, and may soon end too.
            let number = context.ended.load() + 1;
            settings.signals.get().ended.release(number);
            context.ended.release(number);
        }
    }
}
