//! How the lead runs a queue that has work.
//!
//! Under a backlog, the next batch is fetched while this one runs, and completions are published now
//! and then. Otherwise nothing is read until the completion is out: someone is probably waiting for
//! it, and a release waits for the reads that are in flight.

use super::block::{BUFFER, Order};
use super::crew::News;
use super::fetch::{Batch, Fetchers};
use super::lead::Lead;
use crate::arch;
use crate::wire::{BATCH, Control, GROUP, Kind, Launch, MAX_PACKETS, WARP_BATCH};

/// How long a busy queue runs before the lead looks up from it.
const TURN_NS: u64 = 100_000;

impl Lead {
    /// Runs batches, from the one that a poll found, until the queue is empty or its turn is over.
    #[inline(never)]
    pub fn drain(&self, mut batch: Batch) {
        let (mut turn_began, mut may_go_on) = (arch::now() as u32, true);
        loop {
            let spare = if batch.start == 0 { BUFFER } else { 0 };
            let more = batch.is_full() || !(1..=MAX_PACKETS as u32).contains(&batch.packets());
            let fetching = may_go_on && more && self.fetch(batch, spare);
            let (began, mut through) = (arch::now(), true);
            if batch.is_started() || self.start(batch) {
                self.attend(batch.flags);
            } else {
                through = self.step_through(batch);
            }
            let now = arch::now();
            if batch.packets() > 0 {
                self.ledger.note_timing(now - began, batch.packets());
            }
            if !fetching {
                return self.ledger.publish();
            }
            // A launch must get somewhere, even if its first command is large and its time short.
            let first_is_large = batch.packets() == 0;
            let in_time = now < self.deadline.get() || first_is_large;
            may_go_on = self.may_go_on(now, &mut turn_began);
            let called_away = self.member.news() != News::Nothing && !first_is_large;
            batch = Fetchers.collect(spare);
            if !through || called_away || !in_time || self.leaving.get() || batch.packets() == 0 {
                return self.ledger.publish();
            }
        }
    }

    /// Asks for the batch after `last`, which is still to run, unless this launch's goal comes first.
    #[inline(always)]
    fn fetch(&self, last: Batch, spare: u32) -> bool {
        let position = self.ledger.done.get() + u64::from(last.packets());
        let mut packets = match last.packets() {
            0 => MAX_PACKETS as u32,
            1..GROUP => GROUP,
            _ if last.is_full() => BATCH,
            // Reading ahead of the host takes from it the lines that it is about to write. Falling
            // back a little lets it get clear.
            _ => WARP_BATCH,
        };
        let Launch { goal, goal_queue, .. } = self.launch.get();
        if goal != 0 && goal_queue as u32 == self.ledger.queue.get() {
            packets = goal.saturating_sub(position).min(packets.into()) as u32;
        }
        if packets > 0 {
            Fetchers.request(self.ledger.ring.get(), position, spare, packets);
        }
        packets > 0
    }

    /// Hands a batch to the workers, unless it needs the lead's help.
    #[inline(always)]
    fn start(&self, batch: Batch) -> bool {
        if batch.flags.has(Control::TOUCHES) {
            self.member.crew().roll.refresh();
        }
        if batch.flags.has(Control::SPECIAL) || batch.packets() == 0 {
            return false;
        }
        let lone = arch::block_memory().control(batch.start).packets() == batch.packets();
        if lone {
            self.ledger.publish();
        }
        self.hand(self.order(batch.start, batch.end, if lone { Order::LONE } else { 0 }));
        true
    }

    /// Whether a busy queue may have another batch.
    #[inline(always)]
    fn may_go_on(&self, now: u64, turn_began: &mut u32) -> bool {
        if u64::from((now as u32).wrapping_sub(*turn_began)) < TURN_NS {
            return true;
        }
        *turn_began = now as u32;
        self.note_work(now);
        let (launch, signals) = (self.launch.get(), self.signals.get().get());
        self.queues.get().is_power_of_two()
            && (launch.goal != 0
                || self.member.rank.get() != 0
                || signals.retire.load() < self.number.get())
    }

    /// Runs a batch that has waits or grid commands, a stretch of one sort at a time. Returns
    /// whether it got to the end; if not, the rest is fetched again later.
    #[inline(never)]
    fn step_through(&self, batch: Batch) -> bool {
        let (memory, mut at) = (arch::block_memory(), batch.start);
        while at < batch.end && !self.leaving.get() {
            let head = memory.staged(at).head();
            let (control, [low, high, ..]) = (head.control(), head.0[0]);
            if control.is(Kind::Wait) {
                self.ledger.publish();
                let value = u64::from(high) << 32 | u64::from(low);
                if !self.ledger.pass(control, value, &self.context().queues) {
                    return false;
                }
                at += 1;
                continue;
            }
            let mut end = at;
            while end < batch.end {
                let other = memory.control(end);
                if other.is(Kind::Wait) || other.is(Kind::Grid) != control.is(Kind::Grid) {
                    break;
                }
                end += other.packets();
            }
            if !control.is(Kind::Grid) {
                self.hand(self.order(at, end, 0));
                self.attend(batch.flags);
            } else if self.lead_run(at, end) < end {
                return false;
            }
            at = end;
        }
        true
    }
}
