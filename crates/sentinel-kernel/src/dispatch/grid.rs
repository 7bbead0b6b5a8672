//! Runs of grid commands. The block whose queue they are in leads, and the others follow.
//!
//! Only the leader reads the host's ring. It copies the run to a mailbox in device memory, and the
//! followers fetch it from there to the same place in their own buffers. Each block's workers then
//! go through the run, meeting the other blocks' after each command.

use super::block::{BlockMemory, FAULTED, LEFT, Order};
use super::crew::Verdict;
use super::fetch::Fetchers;
use super::lead::Lead;
use crate::arch::{self, block_memory};
use crate::wire::{BATCH, Link, Ring};

impl Lead {
    /// Leads the grid commands from `start` to `end`. Returns where it stopped, which is `start` if
    /// another block is leading a run, or has left.
    #[inline(never)]
    pub fn lead_run(&self, start: u32, end: u32) -> u32 {
        let alone = self.member.alone();
        if !alone && !self.gather(start, end) {
            return start;
        }
        let order = self.hand_run(start, end, self.trace_from(start));
        let seen = self.watch(order, true);
        let alarm = self.await_run();
        let end = self.reached(order, alarm);
        self.finish(seen, end, alarm != 0, true);
        self.ledger.publish();
        if !alone {
            self.member.unlock();
        }
        end
    }

    /// Gets every other block ready for a run, if it can.
    #[inline(always)]
    fn gather(&self, start: u32, end: u32) -> bool {
        if !self.member.try_lock() {
            return false;
        }
        let crew = self.member.crew();
        for (slot, at) in crew.mailbox.iter().zip(start..end) {
            let packet = block_memory().staged(at).head();
            slot.units.iter().zip(&packet.0).for_each(|(unit, words)| unit.store(*words));
        }
        crew.run.store(u64::from(self.member.rank.get()) << 32 | u64::from(start << 16 | end));
        self.member.announce();
        let joined = self.member.join();
        let starved = if joined { 0 } else { self.ledger.queue.get() + 1 };
        self.context().starved.store(starved.into());
        self.leaving.raise_if(!joined);
        joined
    }

    /// Takes part in the run that another block has announced.
    #[inline(never)]
    pub fn follow_run(&self) {
        let crew = self.member.crew();
        crew.news.acquire();
        let run = crew.run.load();
        let (leader, start, end) = ((run >> 32) as u32, run as u32 >> 16, run as u32 & 0xffff);
        let mailbox = Ring::new(Link::within(&crew.mailbox[0]), BATCH.next_power_of_two());
        Fetchers.request(mailbox, 0, start, end - start);
        self.record_faults_with(leader);
        Fetchers.wait();
        block_memory().place(end).mark();
        self.leaving.raise_if(!self.member.join());
        if !self.leaving.get() {
            self.hand_run(start, end, false);
            self.await_run();
        }
        self.record_faults_with(self.member.rank.get());
        self.last_work.set(arch::now());
    }

    /// The workers must not leave before their last block, so the order has no deadline.
    #[inline(always)]
    fn hand_run(&self, start: u32, end: u32, traced: bool) -> Order {
        let order = Order::new(start, end, if traced { Order::TRACED } else { 0 }, u64::MAX)
            .shared_among(self.member.rank.get(), self.member.present.get());
        self.parted.set(false);
        block_memory().faulted.set(0);
        self.hand(order);
        order
    }

    /// Waits for the workers, and stands in for them at the next barrier if they died before it.
    #[inline(always)]
    fn await_run(&self) -> u32 {
        let alarm = self.await_workers();
        if alarm & LEFT != 0 && !self.parted.get() {
            self.member.meet(|| Verdict::new(true, true));
        }
        alarm
    }

    /// On lane 0, once its block has finished a grid command: waits for every other block. Returns
    /// whether they all go on.
    #[inline(always)]
    pub fn end_grid_command(&self, memory: &BlockMemory) -> bool {
        let (deadline, faulted) = (self.deadline.get(), memory.faulted.get() != 0);
        let verdict = self.member.meet(|| Verdict::new(!arch::is_before(deadline), faulted));
        verdict == Verdict::GO_ON || self.obey(verdict)
    }

    #[cold]
    #[inline(never)]
    fn obey(&self, verdict: Verdict) -> bool {
        if verdict.faulted() {
            block_memory().faulted.set(0);
            block_memory().alarm.raise(FAULTED);
        }
        self.parted.set(verdict.leaving());
        !verdict.leaving()
    }
}
