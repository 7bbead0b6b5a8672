//! How the lead gives the workers an order, and accounts for what they did with it.

use super::state::{Lead, context};
use crate::arch;
use crate::block::{FAULTED, LEFT, Order, Report, THROUGH, Tracing, barriers, block_memory};
use crate::wire::Control;

/// An order for the packets from `start`, which is the queue's next, to `end`.
#[inline(always)]
pub fn order(lead: &Lead, start: u32, end: u32, flags: u32) -> Order {
    let position = lead.completions.done.get() + u64::from(end - start);
    block_memory().lead.report.set(Report { completed: lead.completions.completed(), position });
    // A traced command is never lone, since its span must be out before its completion.
    let flags = if trace_from(lead, start) { Order::TRACED } else { flags };
    Order::new(start, end, flags, block_memory().lead.deadline.get())
}

/// If tracing is on, tells the workers that `start` is the queue's next packet.
#[inline(always)]
fn trace_from(lead: &Lead, start: u32) -> bool {
    let traced = lead.completions.traced.get();
    if traced {
        let trace = context().queue(block_memory().lead.queue.get()).trace;
        let origin = lead.completions.done.get().wrapping_sub(start.into());
        block_memory().lead.tracing.set(Tracing { trace, origin });
    }
    traced
}

/// Leaves an order for the workers, who are idle, without waking them.
#[inline(always)]
pub fn prepare(order: Order) {
    if !order.has(Order::LONE) {
        block_memory().lead.progress.get().get().set_if(true, order.start());
    }
    block_memory().lead.order.set(order);
}

#[inline(always)]
pub fn hand(order: Order) {
    let memory = block_memory();
    memory.first.copy_from(memory.packets.at(order.start()));
    prepare(order);
    barriers::ordered();
}

/// Sees the current order through, and accounts for what the workers got done.
#[inline(always)]
pub fn attend(lead: &Lead, flags: Control) {
    let order = block_memory().lead.order.get();
    let wrote = flags.has(Control::TOUCHES) || order.has(Order::TRACED);
    let seen = if order.has(Order::LONE) {
        order.start()
    } else {
        watch(lead, order, wrote, |_, own| own)
    };
    let alarm = await_workers(lead);
    let end = reached(order, alarm);
    finish(lead, seen, end, alarm & FAULTED != 0, wrote);
    if order.has(Order::LONE) && alarm == 0 {
        lead.completions.note_published();
    }
}

/// Where the workers got to with an order that is over. They only ever leave at the end of a step.
#[inline(always)]
pub fn reached(order: Order, alarm: u32) -> u32 {
    if alarm & LEFT != 0 { block_memory().workers.running(0).get().end() } else { order.end() }
}

/// Publishes the workers' progress until they are through. Returns what it has accounted for.
///
/// From that and from their progress, `complete` tells how far every block has got.
#[inline(always)]
pub fn watch(lead: &Lead, order: Order, wrote: bool, complete: impl Fn(u32, u32) -> u32) -> u32 {
    let (memory, mut seen) = (block_memory(), order.start());
    lead.completions.start_clock();
    let progress = memory.lead.progress.get().get();
    loop {
        let reached = progress.get();
        if reached == THROUGH {
            // Under a backlog, orders may all be this short.
            if lead.completions.is_due(0) {
                lead.completions.publish();
            }
            return seen;
        }
        if lead.completions.is_due(reached - seen) {
            let reached = complete(seen, reached);
            finish(lead, seen, reached, memory.workers.alarm.acquire() & FAULTED != 0, wrote);
            lead.completions.publish();
            seen = reached;
        }
        arch::relax();
    }
}

/// Waits for the end of the current order, and takes its alarm.
#[inline(always)]
pub fn await_workers(lead: &Lead) -> u32 {
    barriers::finished();
    let alarm = block_memory().workers.alarm.get();
    if alarm != 0 {
        block_memory().workers.alarm.set(0);
        lead.leaving.raise_if(alarm & LEFT != 0);
    }
    alarm
}

/// Accounts for the packets from `start`, the queue's next, to `end`.
#[inline(always)]
pub fn finish(lead: &Lead, start: u32, end: u32, faulted: bool, wrote: bool) {
    if faulted {
        lead.completions.collect_faults(start, end);
    }
    lead.completions.advance(end - start, wrote || faulted);
}
