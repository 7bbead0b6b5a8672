//! Runs of grid commands. The block whose queue they are in leads, and the others follow.
//!
//! Only the leader reads the host's ring. It copies the run to a mailbox in device memory, and the
//! followers fetch it from there to the same place in their own buffers. Each block's workers then
//! go through the run, meeting the other blocks' after each command.

use super::state::{Lead, context};
use super::{orders, requests};
use crate::arch;
use crate::block::grid_sync::Verdict;
use crate::block::{LEFT, Order, block_memory};
use crate::wire::{BATCH, Link, Ring};

/// Leads the grid commands from `start` to `end`. Returns where it stopped, which is `start` if
/// another block is leading a run, or has left.
#[inline(never)]
pub fn lead_run(lead: &Lead, start: u32, end: u32) -> u32 {
    let alone = block_memory().grid.alone();
    if !alone && !gather(lead, start, end) {
        return start;
    }
    let order = hand_run(start, end, orders::trace_from(lead, start));
    let seen = orders::watch(lead, order, true);
    let alarm = await_run(lead);
    let end = orders::reached(order, alarm);
    orders::finish(lead, seen, end, alarm != 0, true);
    lead.completions.publish();
    if !alone {
        block_memory().grid.unlock();
    }
    end
}

/// Gets every other block ready for a run, if it can.
#[inline(always)]
fn gather(lead: &Lead, start: u32, end: u32) -> bool {
    if !block_memory().grid.try_lock() {
        return false;
    }
    let state = block_memory().grid.state();
    for (slot, at) in state.mailbox.iter().zip(start..end) {
        let packet = block_memory().packets.staged(at).head();
        slot.units.iter().zip(&packet.0).for_each(|(unit, words)| unit.store(*words));
    }
    state.run.store(u64::from(block_memory().grid.rank.get()) << 32 | u64::from(start << 16 | end));
    block_memory().grid.announce();
    let joined = block_memory().grid.join();
    let starved = if joined { 0 } else { block_memory().lead.queue.get() + 1 };
    context().starved.store(starved.into());
    lead.leaving.raise_if(!joined);
    joined
}

/// Takes part in the run that another block has announced.
#[inline(never)]
pub fn follow_run(lead: &Lead) {
    let state = block_memory().grid.state();
    state.news.acquire();
    let run = state.run.load();
    let (leader, start, end) = ((run >> 32) as u32, run as u32 >> 16, run as u32 & 0xffff);
    let mailbox = Ring::new(Link::within(&state.mailbox[0]), BATCH.next_power_of_two());
    requests::request(mailbox, 0, start, end - start);
    orders::record_faults_with(leader);
    requests::wait();
    block_memory().packets.at(end).mark();
    lead.leaving.raise_if(!block_memory().grid.join());
    if !lead.leaving.get() {
        hand_run(start, end, false);
        await_run(lead);
    }
    orders::record_faults_with(block_memory().grid.rank.get());
    lead.last_work.set(arch::now());
}

/// The workers must not leave before their last block, so the order has no deadline.
#[inline(always)]
fn hand_run(start: u32, end: u32, traced: bool) -> Order {
    let order = Order::new(start, end, if traced { Order::TRACED } else { 0 }, u64::MAX)
        .shared_among(block_memory().grid.rank.get(), block_memory().grid.present.get());
    block_memory().workers.parted.set(false);
    block_memory().workers.faulted.set(0);
    orders::hand(order);
    order
}

/// Waits for the workers, and stands in for them at the next barrier if they died before it.
#[inline(always)]
fn await_run(lead: &Lead) -> u32 {
    let alarm = orders::await_workers(lead);
    if alarm & LEFT != 0 && !block_memory().workers.parted.get() {
        block_memory().grid.meet(|| Verdict::new(true, true));
    }
    alarm
}
