//! Runs of grid commands. The block whose queue they are in leads, and the others follow.
//!
//! Only the leader reads the host's ring. It copies the run to a mailbox in device memory, and the
//! followers fetch it from there to the same place in their own buffers.

use super::block::{FAULTED, LEFT, Order};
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
        let mut at = start;
        while at < end && !self.leaving.get() {
            let order = self.grid_order(at, self.trace_from(at));
            self.hand(order);
            self.watch(order, true);
            let faulted = self.meet();
            self.finish(at, order.end(), faulted, true);
            at = order.end();
        }
        if !alone {
            self.ledger.publish();
            self.member.unlock();
        }
        at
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
            slot.units
                .iter()
                .zip(&packet.0)
                .for_each(|(unit, words)| unit.store(*words));
        }
        crew.run
            .store(u64::from(self.member.rank.get()) << 32 | u64::from(start << 16 | end));
        self.member.announce();
        self.leaving.raise_if(!self.member.join());
        !self.leaving.get()
    }

    /// Takes part in the run that another block has announced.
    #[inline(never)]
    pub fn follow_run(&self) {
        let crew = self.member.crew();
        crew.news.acquire();
        let run = crew.run.load();
        let (leader, mut at, end) = ((run >> 32) as u32, run as u32 >> 16, run as u32 & 0xffff);
        let mailbox = Ring {
            slots: Link::within(&crew.mailbox[0]),
            shift: BATCH.ilog2().into(),
        };
        Fetchers.request(mailbox, 0, at, end - at);
        self.record_faults_with(leader);
        Fetchers.wait();
        self.leaving.raise_if(!self.member.join());
        while at < end && !self.leaving.get() {
            let order = self.grid_order(at, false);
            self.hand(order);
            self.meet();
            at = order.end();
        }
        self.record_faults_with(self.member.rank.get());
        self.last_work.set(arch::now());
    }

    /// The workers must not leave in the middle of their blocks, so they get no deadline.
    #[inline(always)]
    fn grid_order(&self, at: u32, traced: bool) -> Order {
        let end = at + block_memory().control(at).packets();
        Order::new(at, end, if traced { Order::TRACED } else { 0 }, u64::MAX)
            .shared_among(self.member.rank.get(), self.member.present.get())
    }

    /// Waits for this block's workers, then for every other block's. Returns whether any faulted.
    #[inline(always)]
    fn meet(&self) -> bool {
        let deadline = self.deadline.get();
        let alarm = self.await_workers();
        let leaving = (alarm & LEFT != 0) | (arch::now() >= deadline);
        let verdict = self.member.meet(Verdict {
            leaving,
            faulted: alarm & FAULTED != 0,
        });
        self.leaving.set(verdict.leaving);
        verdict.faulted
    }
}
