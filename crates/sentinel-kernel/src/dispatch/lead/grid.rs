//! Runs of grid commands. The block whose queue they are in leads, and the others follow.
//!
//! Only the leader reads the host's ring, and it passes the run on through the mailbox. Between
//! barriers the blocks drift apart, and any may stop for a panic or its deadline. So each part has a
//! position of its own, which its block's lead keeps, and the queue has completed up to the least.
//!
//! While the parts stand at different positions, or a block is missing, commands go *by parts*: one
//! to a run, with an order for each part that has yet to be run.

use super::state::{Lead, context};
use super::{orders, requests};
use crate::arch::{self, PUBLISH_INTERVAL_NS};
use crate::block::grid_sync::Run;
use crate::block::{FAULTED, LEFT, Order, Report, THROUGH, Uint4, block_memory};
use crate::wire::Kind;

/// The packets or the parts that are loaded together in a search.
const AT_ONCE: u32 = 8;

/// Leads a run from the grid command at `start`, which is the queue's next, to at most `limit`.
/// Returns where it ended, or nothing if another block is leading one, or if the launch is over.
#[inline(never)]
pub fn lead_run(lead: &Lead, start: u32, limit: u32) -> Option<u32> {
    let (memory, grid) = (block_memory(), &block_memory().grid);
    if !grid.try_lock() {
        return None;
    }
    lead.completions.publish();
    let mut end = start + memory.packets.control(start).packets();
    if grid.ready.get() || parts_are_level(lead) {
        let flags = if end == limit { Order::LONE } else { 0 };
        end = end_of_run(end, limit);
        orders::hand(orders::order(lead, start, end, flags).for_part(grid.rank.get()));
        attend(lead);
        grid.ready.set(!grid.contested.get() && !lead.completions.traced.get());
    } else {
        lead_by_parts(lead, start, end);
    }
    grid.unlock();
    (!lead.leaving.get()).then_some(end)
}

/// Whether each block has one part of the queue's next command to run.
#[inline(always)]
fn parts_are_level(lead: &Lead) -> bool {
    let frontier = context().unfinished(block_memory().lead.queue.get()).frontier.load();
    u64::from(block_memory().grid.present.get()) == context().settings.blocks
        && frontier <= lead.completions.done.get()
}

/// Where a run that has got to `at` ends: at a wait, and also at a command of another kind if the
/// followers have queues, which should not stand still for it.
#[inline(always)]
fn end_of_run(mut at: u32, limit: u32) -> u32 {
    let packets = &block_memory().packets;
    if block_memory().grid.contested.get() {
        while at < limit && packets.control(at).is(Kind::Grid) {
            at += packets.control(at).packets();
        }
        return at;
    }
    while at < limit {
        let is_wait = |step: u32| packets.control(limit.min(at + step)).is(Kind::Wait);
        let waits = (0..AT_ONCE).fold(0, |waits, step| waits | u32::from(is_wait(step)) << step);
        if waits != 0 {
            return at + waits.trailing_zeros();
        }
        at += AT_ONCE;
    }
    limit
}

/// Sees a run through that this block's workers lead, and accounts for it.
#[inline(never)]
pub fn attend(lead: &Lead) {
    let (memory, order) = (block_memory(), block_memory().lead.order.get());
    let origin = lead.completions.done.get().wrapping_sub(order.start().into());
    let record_own = |at: u32| {
        let part = context().part(memory.lead.queue.get(), order.part());
        part.position.store(origin.wrapping_add(at.into()));
    };
    let mut seen = order.start();
    if !order.has(Order::LONE) {
        seen = orders::watch(lead, order, true, |seen, own| {
            record_own(own);
            let mut reached = seen + finished_by_all(lead);
            // Otherwise a slow handler here could hold back the news of the commands before it.
            while !arch::LEAD_RUNS_BESIDE_HANDLERS && reached < own && !memory.grid.is_closed() {
                arch::spin();
                reached = seen + finished_by_all(lead);
            }
            if reached > seen && memory.grid.has_faults() {
                memory.workers.alarm.raise(FAULTED);
            }
            reached
        });
    }
    let alarm = orders::await_workers(lead);
    if alarm & LEFT != 0 {
        record_own(orders::reached(order, alarm));
        return break_off(lead, seen);
    }
    conclude(lead, seen, order.end(), order.end() - order.start(), alarm != 0);
    if order.has(Order::LONE) && alarm == 0 {
        lead.completions.note_published();
    }
}

#[cold]
#[inline(never)]
fn lead_by_parts(lead: &Lead, start: u32, end: u32) {
    let (memory, started) = (block_memory(), arch::now());
    let (queue, position, packets) =
        (memory.lead.queue.get(), lead.completions.done.get(), end - start);
    let run = Run { queue, end: position + u64::from(packets), packets, by_parts: true };
    memory.grid.announce(run, &memory.packets, start, 0, 1);
    run_parts(lead, run, start, 0);
    let passed = !lead.leaving.get() && memory.grid.wait(false).is_passed;
    context().queue(queue).trace.record(position, started);
    // An earlier launch may have left a fault.
    if passed { conclude(lead, start, end, packets, true) } else { break_off(lead, start) }
}

/// Runs this block's parts of the command at `start`, but for those that have been.
#[cold]
#[inline(never)]
fn run_parts(lead: &Lead, run: Run, start: u32, flags: u32) {
    let mut part = block_memory().grid.rank.get();
    while u64::from(part) < context().settings.blocks && !lead.leaving.get() {
        let position = &context().part(run.queue, part).position;
        if position.load() < run.end {
            orders::hand(order_for(run, start, flags | Order::PART).for_part(part));
            orders::await_workers(lead);
            position.release(run.end);
        }
        part += block_memory().grid.present.get();
    }
}

#[inline(always)]
fn order_for(run: Run, start: u32, flags: u32) -> Order {
    let lead = &block_memory().lead;
    lead.report.set(Report { position: run.end, ..lead.report.get() });
    Order::new(start, start + run.packets, flags, lead.deadline.get())
}

/// Accounts for the rest of a run of `packets` that every block is through with, from `seen` to `end`.
#[inline(always)]
fn conclude(lead: &Lead, seen: u32, end: u32, packets: u32, faulted: bool) {
    orders::finish(lead, seen, end, faulted, true);
    block_memory().grid.end_run(packets);
    if faulted {
        block_memory().grid.forget_faults();
    }
    if lead.owed.get() {
        lead.owed.set(false);
        context().starved.store(0);
    }
}

/// Ends the launch in the middle of a run, of which the packet at `seen` is the first that has not
/// completed. Reports what all blocks get done, until they have stopped.
#[cold]
#[inline(never)]
fn break_off(lead: &Lead, mut seen: u32) {
    let (grid, queue, before) = (&block_memory().grid, block_memory().lead.queue.get(), seen);
    lead.leaving.set(true);
    grid.close();
    loop {
        let (all_closed, reached) = (grid.all_closed(), seen + finished_by_all(lead));
        orders::finish(lead, seen, reached, true, true);
        lead.completions.publish();
        seen = reached;
        if all_closed {
            break;
        }
        arch::spin();
    }
    let parts = 0..context().settings.blocks as u32;
    let furthest =
        parts.fold(0, |most, part| context().part(queue, part).position.load().max(most));
    context().unfinished(queue).frontier.store(furthest);
    context().starved.store(if seen == before { u64::from(queue) + 1 } else { 0 });
}

/// How many packets past the queue's position every part has got. Acquires what they wrote.
#[inline(never)]
fn finished_by_all(lead: &Lead) -> u32 {
    let (queue, done) = (block_memory().lead.queue.get(), lead.completions.done.get());
    let (last, mut part, mut least) = (context().settings.blocks as u32 - 1, 0, u64::MAX);
    while part <= last {
        let position = |step: u32| context().part(queue, last.min(part + step)).position.load();
        least = (0..AT_ONCE).fold(least, |least, step| least.min(position(step)));
        if least <= done {
            return 0;
        }
        part += AT_ONCE;
    }
    arch::system_fence();
    (least - done) as u32
}

/// Takes part in a run that another block has announced.
#[inline(never)]
pub fn follow_run(lead: &Lead, run: Run) {
    let grid = &block_memory().grid;
    receive(run.packets);
    grid.followed.set(run.queue);
    if run.by_parts {
        run_parts(lead, run, 0, Order::FOLLOWS);
        if !lead.leaving.get() {
            grid.arrive();
            grid.next_barrier();
        }
    } else {
        let order = order_for(run, 0, Order::FOLLOWS).for_part(grid.rank.get());
        orders::hand(order);
        keep_position(lead, run, order);
    }
    grid.end_run(run.packets);
    lead.last_work.set(arch::now());
}

/// Brings a run's packets from the mailbox to the start of the buffers.
#[inline(always)]
fn receive(packets: u32) {
    let (memory, (mailbox, position)) = (block_memory(), block_memory().grid.mailbox());
    if packets > 1 {
        memory.grid.acquire_run();
        loop {
            requests::request(mailbox, position, 0, packets);
            if requests::collect(0).packets() == packets {
                return;
            }
            arch::spin();
        }
    }
    // Someone is probably waiting for a lone packet, and the fetchers take longer to start.
    loop {
        let [a, b, c, d] = &mailbox.slot(position).units;
        let units = [a.load(), b.load(), c.load(), d.load()];
        memory.grid.acquire_run();
        if units.iter().all(|&unit| mailbox.is_fresh(position, unit)) {
            memory.packets.at(0).0.iter().zip(units).for_each(|(to, unit)| to.set(Uint4(unit)));
            return memory.packets.at(1).mark();
        }
        arch::spin();
    }
}

/// Tells the leader now and then how far the workers have got, and at last where they stopped.
#[inline(always)]
fn keep_position(lead: &Lead, run: Run, order: Order) {
    let (memory, progress) = (block_memory(), block_memory().lead.progress.get().get());
    let position = &context().part(run.queue, order.part()).position;
    let tell = |at: u32| position.release(run.end - u64::from(run.packets - at));
    let (mut told, mut since) = (0, arch::now());
    loop {
        match (progress.get(), arch::now()) {
            (THROUGH, _) => break,
            (at, now) if at != told && now - since + 1 > PUBLISH_INTERVAL_NS => {
                tell(at);
                (told, since) = (at, now);
            }
            _ => arch::relax(),
        }
    }
    let reached = orders::reached(order, orders::await_workers(lead));
    tell(memory.packets.next_grid_command(reached, order.end()));
}
