//! The lead: the one thread of a block that decides what happens next.

use super::block::{
    BUFFER, BlockMemory, Duty, FAULTED, FINISHED, LEFT, ORDERED, Order, Tracing, handover_threads,
};
use super::crew::{self, Member, News};
use super::fetch::{Batch, Fetchers, LOAD};
use super::ledger::Ledger;
use crate::arch;
use crate::fault::Faults;
use crate::wire::{BATCH, Context, Control, Kind, Launch, Link, MAX_PACKETS, MAX_QUEUES, Trace};

/// Polls between two looks at the clock and at the host's wishes, when there is nothing else to do.
#[allow(dead_code)]
const POLLS: u32 = 8;
/// How long a busy queue runs before the lead looks up from it.
const TURN_NS: u64 = 100_000;

pub struct Lead {
    launch: Launch,
    context: &'static Context,
    pub memory: &'static BlockMemory,
    pub fetchers: Fetchers,
    pub member: Member,
    faults: Link<Faults>,
    /// This block's queues, a bit for each.
    queues: u32,
    ledger: Ledger,
    trace: Trace,
    pub deadline: u64,
    pub last_work: u64,
    /// The launch is over for this block.
    pub leaving: bool,
    workers_gone: bool,
}

impl Lead {
    /// Serves this block's queues until it is time to park.
    #[inline(always)]
    pub fn serve(launch: Launch) {
        let (memory, any_ring) = (arch::block_memory(), launch.context.get().queues[0].ring);
        let mut workers_gone = false;
        if let Some(member) = Member::enrol(launch) {
            let mut lead = Self::new(launch, member);
            lead.run();
            lead.member.close();
            lead.save_positions();
            workers_gone = lead.workers_gone;
        }
        Fetchers(memory).dismiss(any_ring);
        if !workers_gone {
            memory.order.set(Order {
                start: 0,
                end: 0,
                watched: 0,
                traced: 0,
            });
            arch::barrier_arrive::<ORDERED>(handover_threads());
        }
        crew::depart(launch);
    }

    #[inline(always)]
    fn new(launch: Launch, member: Member) -> Self {
        let (context, memory, now) = (launch.context.get(), arch::block_memory(), arch::now());
        let (mut queues, mut queue) = (0, member.rank as usize);
        while queue < MAX_QUEUES.min(launch.queues as usize) {
            queues |= 1 << queue;
            memory.positions[queue].set(context.positions[queue].load());
            queue += member.present as usize;
        }
        let deadline = if launch.goal != 0 {
            u64::MAX
        } else {
            now.saturating_add(context.settings.lifetime_ns)
        };
        memory.queues.set(queues);
        memory.duty.set(Duty {
            deadline,
            rank: member.rank,
            present: member.present,
        });
        memory.alarm.set(0);
        memory.short_handed.set(0);
        memory.exited.iter().for_each(|lanes| lanes.set(0));
        // Each launch starts at another queue, so that slow commands in one cannot starve the rest.
        let first = nth_queue(queues, launch.number as u32);
        let entry = &context.queues[first];
        let mut lead = Self {
            launch,
            context,
            memory,
            fetchers: Fetchers(memory),
            faults: context.settings.faults,
            queues,
            ledger: Ledger::new(first, entry, memory.positions[first].get()),
            trace: entry.trace,
            deadline,
            last_work: now,
            leaving: false,
            workers_gone: false,
            member,
        };
        lead.record_faults_with(lead.member.rank);
        lead
    }

    #[inline(always)]
    fn run(&mut self) {
        let settings = self.context.settings;
        let undisturbed = self.member.alone() && self.queues.is_power_of_two();
        let (mut pause, polls) = (
            0,
            if undisturbed && settings.backoff_first_ns == 0 {
                settings.tune[0] as u32
            } else {
                1
            },
        );
        while !self.leaving && !self.goal_reached() {
            match self.member.news() {
                News::Closed => return,
                News::Run => self.follow_run(),
                News::Nothing if self.queues == 0 => arch::relax(),
                News::Nothing => {
                    if self.take_turn(polls) {
                        pause = 0;
                    } else if settings.backoff_first_ns != 0 {
                        pause = (2 * pause)
                            .max(settings.backoff_first_ns)
                            .min(settings.backoff_last_ns);
                        arch::sleep(pause);
                    }
                    self.leaving |= self.time_is_up(settings.idle_ns);
                }
            }
        }
    }

    /// Polls the current queue, runs what it has, and moves on. Returns whether there was work.
    #[inline(always)]
    fn take_turn(&mut self, polls: u32) -> bool {
        let (before, lone) = (self.ledger.done, self.order(0, 1, false));
        self.memory.order.set(lone);
        self.memory.terminate(1);
        let polled = self.fetchers.poll(self.ledger.ring, before, polls);
        let survey = self.fetchers.survey();
        if let Some(flags) = polled.packet {
            self.drain(polled.started.then_some(Batch {
                start: 0,
                end: 1,
                flags,
            }));
        }
        let worked = self.ledger.done != before;
        if worked {
            self.last_work = arch::now();
            if !self.member.alone() {
                self.member.crew.last_work.store(self.last_work);
            }
        }
        self.leaving |= survey.retired && self.launch.goal == 0;
        let others = survey.waiting & !(1 << self.ledger.queue);
        if others != 0 {
            let after = self.ledger.queue as u32 + 1;
            self.switch_to(
                (after + others.rotate_right(after).trailing_zeros()) as usize % MAX_QUEUES,
            );
        }
        worked
    }

    /// Runs batches until the queue is empty or its turn is over, fetching each while the one
    /// before it runs. The workers may have `started` a single command already.
    #[inline(always)]
    fn drain(&mut self, started: Option<Batch>) {
        let mut began = arch::now();
        let mut turn_end = began + TURN_NS;
        let mut batch = started.unwrap_or(Batch {
            start: 0,
            end: 0,
            flags: Control(0),
        });
        let mut order = Order {
            start: 0,
            end: batch.end,
            watched: 0,
            traced: 0,
        };
        let mut width = if started.is_some() {
            self.context.settings.tune[1] as u32
        } else {
            2 * MAX_PACKETS as u32
        };
        let mut goes_on = true;
        loop {
            let (spare, next) = (
                if batch.start == 0 { BUFFER } else { 0 },
                self.ledger.done + u64::from(batch.end - batch.start),
            );
            let packets = self.before_goal(next, width);
            let fetching = goes_on && packets > 0;
            if fetching {
                self.fetchers
                    .request(self.ledger.ring, next, spare, packets);
            }
            if order.start != order.end {
                self.attend(order, batch.flags);
                self.ledger.timing = [(arch::now() - began) as u32, order.end - order.start];
                if order.watched == 0 || !fetching {
                    self.ledger.publish();
                }
            }
            if !fetching {
                return;
            }
            batch = self.fetchers.collect(spare);
            if self.leaving || batch.start == batch.end {
                return self.ledger.publish();
            }
            began = arch::now();
            width = if batch.end - batch.start >= LOAD {
                BATCH
            } else {
                LOAD
            };
            if batch.flags.has(Control::SPECIAL) {
                if !self.step_through(batch) {
                    return self.ledger.publish();
                }
                (batch.end, order.end) = (batch.start, order.start);
            } else {
                let lone = batch.start + self.memory.control(batch.start).packets() == batch.end;
                order = self.order(batch.start, batch.end, !lone);
                self.hand(order);
            }
            self.ledger.publish();
            goes_on = !self.leaving && self.may_go_on(&mut turn_end);
        }
    }

    /// Whether a busy queue may have another batch.
    #[inline(always)]
    fn may_go_on(&self, turn_end: &mut u64) -> bool {
        let now = arch::now();
        if now >= self.deadline || self.member.news() != News::Nothing {
            return false;
        }
        if now < *turn_end {
            return true;
        }
        *turn_end = now + TURN_NS;
        if !self.member.alone() {
            self.member.crew.last_work.store(now);
        }
        let retired = self.launch.goal == 0
            && self.context.settings.signals.get().retire.load() >= self.launch.number;
        self.queues.is_power_of_two() && !retired
    }

    /// Runs a batch that has waits or grid commands, a stretch of one sort at a time. Returns
    /// whether it got to the end; if not, the rest is fetched again later.
    #[inline(always)]
    fn step_through(&mut self, batch: Batch) -> bool {
        let mut at = batch.start;
        while at < batch.end && !self.leaving {
            let head = self.memory.staged(at).head();
            let (control, [low, high, ..]) = (head.control(), head.0[0]);
            if control.is(Kind::Wait) {
                self.ledger.publish();
                if !self.ledger.pass(
                    control,
                    u64::from(high) << 32 | u64::from(low),
                    &self.context.queues,
                ) {
                    return false;
                }
                at += 1;
                continue;
            }
            let alike = |other: Control| {
                !other.is(Kind::Wait) && other.is(Kind::Grid) == control.is(Kind::Grid)
            };
            let mut end = at;
            while end < batch.end && alike(self.memory.control(end)) {
                end += self.memory.control(end).packets();
            }
            if control.is(Kind::Grid) {
                if self.lead_run(at, end) < end {
                    return false;
                }
            } else {
                let order = self.order(at, end, true);
                self.hand(order);
                self.attend(order, batch.flags);
            }
            at = end;
        }
        !self.leaving
    }

    /// An order for the packets from `start`, which is the queue's next, to `end`.
    #[inline(always)]
    pub fn order(&self, start: u32, end: u32, watched: bool) -> Order {
        let traced = self.trace.len != 0;
        if traced {
            self.memory.tracing.set(Tracing {
                trace: self.trace,
                origin: self.ledger.done.wrapping_sub(start.into()),
            });
        }
        Order {
            start,
            end,
            watched: watched.into(),
            traced: traced.into(),
        }
    }

    #[inline(always)]
    pub fn hand(&self, order: Order) {
        self.memory.step.set(order.start);
        self.memory.order.set(order);
        arch::barrier_arrive::<ORDERED>(handover_threads());
    }

    /// Sees an order through, and accounts for what the workers got done.
    #[inline(always)]
    fn attend(&mut self, order: Order, flags: Control) {
        let wrote = flags.has(Control::TOUCHES) || self.trace.len != 0;
        let seen = if order.watched != 0 {
            self.watch(order, wrote)
        } else {
            order.start
        };
        let faulted = self.await_workers();
        // Workers only ever leave at the end of a step.
        let end = if self.workers_gone && order.watched != 0 {
            self.memory.step.get() >> 16
        } else {
            order.end
        };
        self.finish(seen, end, faulted, wrote);
    }

    /// Publishes the workers' progress until they are through. Returns what it has accounted for.
    #[inline(always)]
    pub fn watch(&mut self, order: Order, wrote: bool) -> u32 {
        let mut seen = order.start;
        loop {
            let (reached, alarm) = (
                self.memory.step.acquire() & 0xffff,
                self.memory.alarm.acquire(),
            );
            if reached == order.end {
                return seen;
            }
            self.finish(seen, reached, alarm & FAULTED != 0, wrote);
            seen = reached;
            if alarm & LEFT != 0 {
                return seen;
            }
            self.ledger.publish_if_due();
            arch::relax();
        }
    }

    /// Waits for the end of the current order. Returns whether a fault is on record.
    #[inline(always)]
    pub fn await_workers(&mut self) -> bool {
        arch::barrier_sync::<FINISHED>(handover_threads());
        let alarm = self.memory.alarm.get();
        if alarm != 0 {
            self.memory.alarm.set(0);
            self.workers_gone = alarm & LEFT != 0;
            self.leaving |= self.workers_gone;
        }
        alarm & FAULTED != 0
    }

    /// Accounts for the packets from `start`, the queue's next, to `end`.
    #[inline(always)]
    pub fn finish(&mut self, start: u32, end: u32, faulted: bool, wrote: bool) {
        if faulted {
            for at in start..end {
                if let Some(fault) = self.faults.at(self.member.rank as usize).take(at) {
                    self.ledger.fail(
                        self.ledger.done + u64::from(at - start),
                        self.memory.control(at).opcode(),
                        &fault,
                    );
                }
            }
        }
        self.ledger.advance(end - start, wrote);
    }

    #[inline(always)]
    pub fn record_faults_with(&mut self, rank: u32) {
        self.memory
            .faults
            .set(Link::within(self.faults.at(rank as usize)));
    }

    #[inline(always)]
    fn switch_to(&mut self, queue: usize) {
        self.memory.positions[self.ledger.queue % MAX_QUEUES].set(self.ledger.done);
        let entry = &self.context.queues[queue];
        (self.ledger, self.trace) = (
            Ledger::new(queue, entry, self.memory.positions[queue].get()),
            entry.trace,
        );
    }

    #[inline(always)]
    fn position(&self, queue: usize) -> u64 {
        if queue == self.ledger.queue {
            self.ledger.done
        } else {
            self.memory.positions[queue % MAX_QUEUES].get()
        }
    }

    #[inline(always)]
    fn save_positions(&self) {
        let mut queues = self.queues;
        while queues != 0 {
            let queue = queues.trailing_zeros() as usize % MAX_QUEUES;
            self.context.positions[queue].store(self.position(queue));
            queues &= queues - 1;
        }
    }

    #[inline(always)]
    fn goal_reached(&self) -> bool {
        let Launch {
            goal, goal_queue, ..
        } = self.launch;
        goal != 0
            && self.queues >> goal_queue & 1 != 0
            && self.position(goal_queue as usize) >= goal
    }

    /// How many of the `packets` from `position` on this launch should run.
    #[inline(always)]
    fn before_goal(&self, position: u64, packets: u32) -> u32 {
        let Launch {
            goal, goal_queue, ..
        } = self.launch;
        if goal != 0 && goal_queue == self.ledger.queue as u64 {
            goal.saturating_sub(position).min(packets.into()) as u32
        } else {
            packets
        }
    }

    #[inline(always)]
    fn time_is_up(&self, idle_ns: u64) -> bool {
        let now = arch::now();
        let idle = |last_work: u64| now.saturating_sub(last_work) >= idle_ns;
        self.launch.goal == 0
            && (now >= self.deadline
                || idle(self.last_work) && idle(self.member.crew.last_work.load()))
    }
}

/// The `n`th of the queues whose bits are set, counting round and round, or 0 if there are none.
#[inline(always)]
fn nth_queue(mut queues: u32, n: u32) -> usize {
    for _ in 0..n % queues.count_ones().max(1) {
        queues &= queues - 1;
    }
    queues.trailing_zeros() as usize % MAX_QUEUES
}
