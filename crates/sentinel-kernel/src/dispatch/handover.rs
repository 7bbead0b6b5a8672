//! How the lead gives the workers an order, and accounts for what they did with it.

use super::barriers;
use super::block::{FAULTED, LEFT, Order, Report, THROUGH, Tracing};
use super::lead::Lead;
use crate::arch::{self, block_memory};
use crate::wire::{Control, Desk, Link, MAX_QUEUES};

impl Lead {
    /// An order for the packets from `start`, which is the queue's next, to `end`.
    #[inline(always)]
    pub fn order(&self, start: u32, end: u32, flags: u32) -> Order {
        let position = self.ledger.done.get() + u64::from(end - start);
        block_memory().report.set(Report { completed: self.ledger.completed(), position });
        // A traced command is never lone, since its span must be out before its completion.
        let flags = if self.trace_from(start) { Order::TRACED } else { flags };
        Order::new(start, end, flags, self.deadline.get())
    }

    /// If tracing is on, tells the workers that `start` is the queue's next packet.
    #[inline(always)]
    pub fn trace_from(&self, start: u32) -> bool {
        let traced = self.ledger.traced.get();
        if traced {
            let trace = self.context().queues[self.ledger.queue.get() as usize % MAX_QUEUES].trace;
            let origin = self.ledger.done.get().wrapping_sub(start.into());
            block_memory().tracing.set(Tracing { trace, origin });
        }
        traced
    }

    /// Leaves an order for the workers, who are idle, without waking them.
    #[inline(always)]
    pub fn prepare(&self, order: Order) {
        if !order.has(Order::LONE) {
            block_memory().progress.get().get().set_if(true, order.start());
        }
        block_memory().order.set(order);
    }

    #[inline(always)]
    pub fn hand(&self, order: Order) {
        let memory = block_memory();
        memory.first.copy_from(memory.place(order.start()));
        self.prepare(order);
        barriers::ordered();
    }

    /// Sees the current order through, and accounts for what the workers got done.
    #[inline(always)]
    pub fn attend(&self, flags: Control) {
        let order = block_memory().order.get();
        let wrote = flags.has(Control::TOUCHES) || order.has(Order::TRACED);
        let seen = if order.has(Order::LONE) { order.start() } else { self.watch(order, wrote) };
        let alarm = self.await_workers();
        let end = self.reached(order, alarm);
        self.finish(seen, end, alarm & FAULTED != 0, wrote);
        if order.has(Order::LONE) && alarm == 0 {
            self.ledger.note_published();
        }
    }

    /// Where the workers got to with an order that is over. They only ever leave at the end of a step.
    #[inline(always)]
    pub fn reached(&self, order: Order, alarm: u32) -> u32 {
        if alarm & LEFT != 0 { block_memory().running(0).get().end() } else { order.end() }
    }

    /// Publishes the workers' progress until they are through. Returns what it has accounted for.
    #[inline(always)]
    pub fn watch(&self, order: Order, wrote: bool) -> u32 {
        let (memory, mut seen) = (block_memory(), order.start());
        self.ledger.start_clock();
        let progress = memory.progress.get().get();
        loop {
            let reached = progress.get();
            if reached == THROUGH {
                // Under a backlog, orders may all be this short.
                if self.ledger.is_due(0) {
                    self.ledger.publish();
                }
                return seen;
            }
            if self.ledger.is_due(reached - seen) {
                self.finish(seen, reached, memory.alarm.acquire() & FAULTED != 0, wrote);
                self.ledger.publish();
                seen = reached;
            }
            arch::relax();
        }
    }

    /// Waits for the end of the current order, and takes its alarm.
    #[inline(always)]
    pub fn await_workers(&self) -> u32 {
        barriers::finished();
        let alarm = block_memory().alarm.get();
        if alarm != 0 {
            block_memory().alarm.set(0);
            self.leaving.raise_if(alarm & LEFT != 0);
        }
        alarm
    }

    /// Accounts for the packets from `start`, the queue's next, to `end`.
    #[inline(always)]
    pub fn finish(&self, start: u32, end: u32, faulted: bool, wrote: bool) {
        if faulted {
            self.ledger.collect_faults(&self.desk(self.member.rank.get()).faults, start, end);
        }
        self.ledger.advance(end - start, wrote || faulted);
    }

    #[inline(always)]
    pub fn desk(&self, rank: u32) -> &'static Desk {
        self.context().settings.desks.at(rank as usize)
    }

    /// Has the workers record their faults with the block of this rank.
    #[inline(always)]
    pub fn record_faults_with(&self, rank: u32) {
        block_memory().faults.set(Link::within(&self.desk(rank).faults));
    }
}
