//! How the lead runs a queue that has work.
//!
//! Under a backlog, the next batch is fetched while this one runs, and completions are published now
//! and then. Otherwise nothing is read until the completion is out: someone is probably waiting for
//! it, and a release waits for the reads that are in flight.

use super::requests::{self, Batch};
use super::state::{Lead, context};
use super::{grid, orders};
use crate::arch;
use crate::block::{Order, block_memory};
use crate::wire::{BATCH, BUFFER, Control, GROUP, Kind, Launch, MAX_PACKETS, WARP_BATCH};

/// How long a busy queue runs before the lead looks up from it.
const TURN_NS: u64 = 100_000;

/// Runs batches, from the one that a poll found, until the queue is empty or its turn is over.
#[inline(never)]
pub fn drain(lead: &Lead, mut batch: Batch) {
    let (mut turn_began, mut may_go_on) = (arch::now() as u32, true);
    loop {
        let spare = if batch.start == 0 { BUFFER } else { 0 };
        let more = batch.is_full() || !(1..=MAX_PACKETS as u32).contains(&batch.packets());
        let fetching = may_go_on && more && fetch(lead, batch, spare);
        let (began, mut through) = (arch::now(), true);
        if !batch.is_started() && !start(lead, batch) {
            through = step_through(lead, batch);
        } else if batch.flags.has(Control::SPECIAL) {
            grid::attend(lead);
        } else {
            orders::attend(lead, batch.flags);
        }
        let now = arch::now();
        if batch.packets() > 0 {
            lead.completions.note_timing(now - began, batch.packets());
        }
        if !fetching {
            return lead.completions.publish();
        }
        // A launch must get somewhere, even if its first command is large and its time short.
        let first_is_large = batch.packets() == 0;
        let in_time = now < block_memory().lead.deadline.get() || first_is_large;
        may_go_on = keeps_turn(lead, now, &mut turn_began);
        let called_away = block_memory().grid.is_called() && !first_is_large;
        batch = requests::collect(spare);
        if !through || called_away || !in_time || lead.leaving.get() || batch.packets() == 0 {
            return lead.completions.publish();
        }
    }
}

/// Asks for the batch after `last`, which is still to run, unless this launch's goal comes first.
#[inline(always)]
fn fetch(lead: &Lead, last: Batch, spare: u32) -> bool {
    let position = lead.completions.done.get() + u64::from(last.packets());
    let mut packets = match last.packets() {
        0 => MAX_PACKETS as u32,
        1..GROUP => GROUP,
        _ if last.is_full() => BATCH,
        // Reading ahead of the host takes from it the lines that it is about to write. Falling
        // back a little lets it get clear.
        _ => WARP_BATCH,
    };
    let Launch { goal, goal_queue, .. } = block_memory().lead.launch.get();
    if goal != 0 && goal_queue as u32 == block_memory().lead.queue.get() {
        packets = goal.saturating_sub(position).min(packets.into()) as u32;
    }
    if packets > 0 {
        requests::request(lead.completions.ring.get(), position, spare, packets);
    }
    packets > 0
}

/// Hands a batch to the workers, unless it needs the lead's help.
#[inline(always)]
fn start(lead: &Lead, batch: Batch) -> bool {
    if batch.flags.has(Control::TOUCHES | Control::SPECIAL) && !arch::is_strict() {
        block_memory().grid.state().started.invalidate_l1();
    }
    if batch.flags.has(Control::SPECIAL) || batch.packets() == 0 {
        return false;
    }
    let lone = block_memory().packets.control(batch.start).packets() == batch.packets();
    if lone {
        lead.completions.publish();
    }
    orders::hand(orders::order(lead, batch.start, batch.end, if lone { Order::LONE } else { 0 }));
    true
}

/// Whether a busy queue may have another batch.
#[inline(always)]
fn keeps_turn(lead: &Lead, now: u64, turn_began: &mut u32) -> bool {
    if u64::from((now as u32).wrapping_sub(*turn_began)) < TURN_NS {
        return true;
    }
    *turn_began = now as u32;
    lead.note_work(now);
    let (launch, signals) =
        (block_memory().lead.launch.get(), block_memory().lead.signals.get().get());
    block_memory().lead.queues.get().is_power_of_two()
        && (launch.goal != 0
            || block_memory().grid.rank.get() != 0
            || signals.retire.load().max(context().relieved.load())
                < block_memory().lead.number.get())
}

/// Runs a batch that has waits or grid commands, a stretch of one sort at a time. Returns
/// whether it got to the end; if not, the rest is fetched again later.
#[inline(never)]
fn step_through(lead: &Lead, batch: Batch) -> bool {
    let (memory, mut at) = (block_memory(), batch.start);
    while at < batch.end && !lead.leaving.get() {
        let head = memory.packets.staged(at).head();
        let (control, [low, high, ..]) = (head.control(), head.0[0]);
        if control.is(Kind::Wait) {
            lead.completions.publish();
            let value = u64::from(high) << 32 | u64::from(low);
            if !lead.completions.pass(control, value, &context().queues) {
                return false;
            }
            at += 1;
            continue;
        }
        if control.is(Kind::Grid) {
            let Some(end) = grid::lead_run(lead, at, batch.end) else { return false };
            at = end;
            continue;
        }
        let start = at;
        while at < batch.end && !memory.packets.control(at).has(Control::SPECIAL) {
            at += 1;
        }
        orders::hand(orders::order(lead, start, at, 0));
        orders::attend(lead, batch.flags);
    }
    true
}
