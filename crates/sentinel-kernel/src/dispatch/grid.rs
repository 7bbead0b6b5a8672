//! Runs of grid commands. The block whose queue they are in leads, and the others follow.
//!
//! Only the leader reads the host's ring. It copies the run to a mailbox in device memory, and the
//! followers fetch it from there to the same place in their own buffers.

use super::block::Order;
use super::crew::Verdict;
use super::lead::Lead;
use crate::arch;
use crate::wire::{BATCH, Link, Ring};

impl Lead {
    /// Leads the grid commands from `start` to `end`. Returns where it stopped, which is `start` if
    /// another block is leading a run, or has left.
    #[inline(always)]
    pub fn lead_run(&mut self, start: u32, end: u32) -> u32 {
        let alone = self.member.alone();
        if !alone {
            if !self.member.try_lock() {
                return start;
            }
            let crew = self.member.crew;
            for (slot, at) in crew.mailbox.iter().zip(start..end) {
                for (unit, words) in slot.units.iter().zip(self.memory.staged(at).head().0) {
                    unit.store(words);
                }
            }
            crew.run
                .store(u64::from(self.member.rank) << 32 | u64::from(start << 16 | end));
            self.member.announce();
            if !self.member.join() {
                self.leaving = true;
                return start;
            }
        }
        let mut at = start;
        while at < end && !self.leaving {
            let order = self.order(at, at + self.memory.control(at).packets(), true);
            self.hand(order);
            self.watch(order, true);
            let verdict = self.meet();
            self.finish(at, order.end, verdict.faulted, true);
            at = order.end;
        }
        if !alone {
            self.member.unlock();
        }
        at
    }

    /// Takes part in the run that another block has announced.
    #[inline(always)]
    pub fn follow_run(&mut self) {
        let crew = self.member.crew;
        crew.news.acquire();
        let run = crew.run.load();
        let (leader, mut at, end) = ((run >> 32) as u32, run as u32 >> 16, run as u32 & 0xffff);
        let mailbox = Ring {
            slots: Link::within(&crew.mailbox[0]),
            shift: BATCH.ilog2().into(),
        };
        self.fetchers.request(mailbox, 0, at, end - at);
        self.fetchers.wait();
        self.record_faults_with(leader);
        self.leaving |= !self.member.join();
        while at < end && !self.leaving {
            let order = Order {
                start: at,
                end: at + self.memory.control(at).packets(),
                watched: 0,
                traced: 0,
            };
            self.hand(order);
            self.meet();
            at = order.end;
        }
        self.record_faults_with(self.member.rank);
        self.last_work = arch::now();
    }

    /// Waits for this block's workers, then for every other block's.
    #[inline(always)]
    fn meet(&mut self) -> Verdict {
        let faulted = self.await_workers();
        let verdict = self.member.meet(Verdict {
            leaving: self.leaving || arch::now() >= self.deadline,
            faulted,
        });
        self.leaving = verdict.leaving;
        verdict
    }
}
