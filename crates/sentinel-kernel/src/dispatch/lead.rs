//! The lead: the one thread of a block that decides what happens next.
//!
//! This file has its outer loop: which queue to poll, and when to park. `drain` runs a queue that
//! has work, `handover` deals with the workers, and `grid` with the other blocks.

use super::barriers;
use super::block::{Order, Switch};
use super::crew::{self, Member, News};
use super::fetch::Fetchers;
use super::ledger::Ledger;
use crate::arch::{self, Local};
use crate::wire::{Context, Launch, Link, MAX_QUEUES, Signals};

/// Polls between two looks at the clock and at the host's wishes, when there is nothing else to do.
const POLLS: u32 = 16;

/// The lead's state. It lives in shared memory: every thread of a kernel gets as many registers as
/// the neediest, and each poll drops spilled ones from the cache.
#[repr(C)]
pub struct Lead {
    pub launch: Local<Launch>,
    /// The launch's, from 1.
    pub number: Local<u64>,
    pub signals: Local<Link<Signals>>,
    pub member: Member,
    pub ledger: Ledger,
    pub deadline: Local<u64>,
    pub last_work: Local<u64>,
    /// The next position of each of this block's queues but the current one.
    pub positions: [Local<u64>; MAX_QUEUES],
    /// This block's queues, a bit for each.
    pub queues: Local<u32>,
    /// How many packets the current queue's commands have been coming in.
    pub group: Local<u32>,
    /// Whether the blocks have agreed to leave in the middle of a run of grid commands.
    pub parted: Switch,
    /// The launch is over for this block.
    pub leaving: Switch,
    /// Whether the other blocks are waiting for this one's first turn.
    owed: Switch,
}

impl Lead {
    /// Serves this block's queues until it is time to park.
    #[inline(always)]
    pub fn serve(&self, launch: Launch) {
        self.launch.set(launch);
        if self.member.enrol(launch) {
            self.set_up(launch);
            self.run(launch);
            self.member.close();
            self.save(launch);
        }
        Fetchers.dismiss();
        arch::block_memory().first.mark();
        barriers::ordered();
        crew::depart(launch);
    }

    #[inline(always)]
    fn set_up(&self, launch: Launch) {
        let (context, memory, now) = (launch.context.get(), arch::block_memory(), arch::now());
        // A launch that was queued behind one that overran gets none of that time back, so whoever
        // waits for both waits for only one long command.
        let start = if launch.renews != 0 { now.min(context.deadline.load()) } else { now };
        let lifetime = if launch.goal == 0 { context.settings.lifetime_ns } else { u64::MAX };
        // Read together, since a wake waits for each trip to memory.
        let [ended, repeats, starved] =
            [context.ended.load(), context.repeats.load(), context.starved.load()];
        let (mut queues, mut queue) = (0, self.member.rank.get() as usize);
        while queue < MAX_QUEUES.min(launch.queues as usize) {
            queues |= 1 << queue;
            self.positions[queue].set(context.positions[queue].load());
            queue += self.member.present.get() as usize;
        }
        self.number.set(ended + 1);
        self.queues.set(queues);
        self.signals.set(context.settings.signals);
        // Each launch starts at another queue, so that slow commands in one cannot starve the rest.
        // The number is scrambled, since every other launch may get no time.
        let turn = ((ended + repeats) as u32).wrapping_mul(0x9e37_79b1) >> 16;
        let starved = (starved as u32).wrapping_sub(1);
        let owed = starved < MAX_QUEUES as u32 && queues >> starved & 1 != 0;
        self.open(if owed { starved } else { nth_queue(queues, turn) });
        self.owed.set(owed);
        let deadline = start.saturating_add(lifetime);
        self.leaving.set(now >= deadline);
        // Giving up its turn settles the debt, or slow launches would never catch up with it.
        self.deadline.set(if now >= deadline { u64::MAX } else { deadline });
        // The workers follow the report's link in every order, even in a block with no queue.
        self.order(0, 0, 0);
        self.last_work.set(now);
        self.group.set(1);
        self.record_faults_with(self.member.rank.get());
        memory.progress.set(Link::within(&self.desk(self.member.rank.get()).progress));
        memory.alarm.set(0);
        memory.ended.set(1);
        memory.halt(0).set(0);
        memory.halt(1).set(0);
        memory.exited.iter().for_each(|lanes| lanes.set(0));
    }

    #[inline(always)]
    pub fn context(&self) -> &'static Context {
        self.launch.get().context.get()
    }

    #[inline(always)]
    fn run(&self, launch: Launch) {
        let settings = &launch.context.get().settings;
        let (idle_ns, backs_off, mut pause) = (settings.idle_ns, settings.backoff_first_ns != 0, 0);
        let undisturbed = self.queues.get().is_power_of_two() && !backs_off;
        let mut served = self.queues.get() == 0;
        if served {
            self.member.served();
        }
        while !self.leaving.get() && !self.goal_reached(launch) {
            match self.member.news() {
                News::Closed => return,
                News::Run => self.follow_run(),
                News::Nothing if self.queues.get() == 0 || !served && self.gives_way() => {
                    arch::relax()
                }
                News::Nothing => {
                    if self.take_turn(launch, if undisturbed { POLLS } else { 1 }) {
                        pause = 0;
                    } else if backs_off {
                        pause = (2 * pause).max(settings.backoff_first_ns as u32);
                        pause = pause.min(settings.backoff_last_ns as u32);
                        arch::sleep(pause.into());
                    }
                    if !core::mem::replace(&mut served, true) {
                        if self.owed.get() && !self.leaving.get() {
                            self.context().starved.store(0);
                        }
                        self.member.served();
                    }
                    let retired = arch::block_memory().survey.get().retired != 0;
                    self.leaving.raise_if(
                        launch.goal == 0
                            && (retired || self.time_is_up(idle_ns))
                            && self.member.all_served(),
                    );
                }
            }
        }
    }

    /// Whether a grid command that the last launch could not start must have its chance first. This
    /// block's own commands might otherwise outlast every launch.
    #[inline(always)]
    fn gives_way(&self) -> bool {
        !self.member.alone() && !self.owed.get() && self.context().starved.load() != 0
    }

    /// Polls the current queue, runs what it has, and moves on. Returns whether there was work.
    #[inline(always)]
    fn take_turn(&self, launch: Launch, polls: u32) -> bool {
        let (before, queue) = (self.ledger.done.get(), self.ledger.queue.get());
        self.prepare(self.order(0, 1, Order::LONE));
        arch::block_memory().place(1).mark();
        let group = if launch.goal == 0 { self.group.get() } else { 1 };
        let found = Fetchers.poll(self.ledger.ring.get(), before, polls, group);
        let survey = arch::block_memory().survey.get();
        if let Some(batch) = found {
            self.drain(batch);
        }
        let worked = self.ledger.done.get() != before;
        if worked {
            self.note_work(arch::now());
        }
        let others = survey.waiting & !(1 << queue);
        if others != 0 {
            self.positions[queue as usize % MAX_QUEUES].set(self.ledger.done.get());
            self.open(queue + 1 + others.rotate_right(queue + 1).trailing_zeros());
        }
        worked
    }

    #[inline(always)]
    pub fn note_work(&self, now: u64) {
        self.last_work.set(now);
        if !self.member.alone() {
            self.member.crew().last_work.store(now);
        }
    }

    /// Makes a queue the current one.
    #[inline(always)]
    fn open(&self, queue: u32) {
        let queue = queue as usize % MAX_QUEUES;
        self.ledger.open(queue as u32, &self.context().queues[queue], self.positions[queue].get());
    }

    #[inline(always)]
    fn position(&self, queue: u32) -> u64 {
        if queue == self.ledger.queue.get() {
            self.ledger.done.get()
        } else {
            self.positions[queue as usize % MAX_QUEUES].get()
        }
    }

    /// Leaves what the next launch needs.
    #[inline(always)]
    fn save(&self, launch: Launch) {
        let (context, mut queues) = (launch.context.get(), self.queues.get());
        if self.member.rank.get() == 0 {
            context.deadline.store(self.deadline.get());
        }
        while queues != 0 {
            let queue = queues.trailing_zeros();
            context.positions[queue as usize % MAX_QUEUES].store(self.position(queue));
            queues &= queues - 1;
        }
    }

    #[inline(always)]
    fn goal_reached(&self, launch: Launch) -> bool {
        let (goal, queue) = (launch.goal, launch.goal_queue as u32);
        goal != 0 && self.queues.get() >> queue & 1 != 0 && self.position(queue) >= goal
    }

    #[inline(always)]
    fn time_is_up(&self, idle_ns: u64) -> bool {
        let now = arch::now();
        let idle = |last_work: u64| now.saturating_sub(last_work) >= idle_ns;
        now >= self.deadline.get()
            || idle(self.last_work.get()) && idle(self.member.crew().last_work.load())
    }
}

/// The `n`th of the queues whose bits are set, counting round and round.
#[inline(always)]
fn nth_queue(mut queues: u32, n: u32) -> u32 {
    if queues.count_ones() > 1 {
        for _ in 0..n % queues.count_ones() {
            queues &= queues - 1;
        }
    }
    queues.trailing_zeros()
}
