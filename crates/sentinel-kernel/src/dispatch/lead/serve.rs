//! The lead's outer loop: which queue to poll, and when to park.

use super::drain::drain;
use super::state::{Lead, context};
use super::{grid, orders, relay, requests};
use crate::arch;
use crate::block::grid_sync::{self, News};
use crate::block::{Order, barriers, block_memory};
use crate::wire::{Launch, Link, MAX_QUEUES};

/// Polls between two looks at the clock and at the host's wishes, when there is nothing else to do.
const POLLS: u32 = 16;
/// The polls of device memory that take about as long.
const DEVICE_POLLS: u32 = 64;

/// Serves this block's queues until it is time to park.
#[inline(always)]
pub fn serve(launch: Launch) {
    let (lead, memory) = (Lead::get(), block_memory());
    memory.lead.launch.set(launch);
    let arrival = if launch.relieves != 0 { relay::relieve(launch) } else { u64::MAX };
    if memory.grid.enter(launch) {
        set_up(lead, launch, arrival);
        run(lead, launch);
        memory.grid.close();
        save(lead, launch);
    }
    requests::dismiss();
    memory.first.mark();
    barriers::ordered();
    grid_sync::depart(launch);
}

#[inline(always)]
fn set_up(lead: &Lead, launch: Launch, arrival: u64) {
    let (context, memory, now) = (launch.context.get(), block_memory(), arch::now());
    let start = now.min(arrival);
    // A launch that was queued behind one that overran gets none of that time back, so whoever
    // waits for both waits for only one long command.
    let start = if launch.renews != 0 { start.min(context.deadline.load()) } else { start };
    let lifetime = if launch.goal == 0 { context.settings.lifetime_ns } else { u64::MAX };
    // Read together, since a wake waits for each trip to memory.
    let [ended, repeats, starved] =
        [context.ended.load(), context.repeats.load(), context.starved.load()];
    let (mut queues, mut queue) = (0, memory.grid.rank.get() as usize);
    while queue < MAX_QUEUES.min(launch.queues as usize) {
        queues |= 1 << queue;
        memory.lead.positions[queue].set(context.positions[queue].load());
        queue += memory.grid.present.get() as usize;
    }
    memory.lead.number.set(ended + 1);
    relay::offer(launch, ended + 1);
    memory.lead.queues.set(queues);
    memory.lead.signals.set(context.settings.signals);
    // Each launch starts at another queue, so that slow commands in one cannot starve the rest.
    // The number is scrambled, since every other launch may get no time.
    let turn = ((ended + repeats) as u32).wrapping_mul(0x9e37_79b1) >> 16;
    let starved = (starved as u32).wrapping_sub(1);
    let owed = starved < MAX_QUEUES as u32 && queues >> starved & 1 != 0;
    open(lead, if owed { starved } else { nth_queue(queues, turn) });
    lead.owed.set(owed);
    let deadline = start.saturating_add(lifetime);
    lead.leaving.set(now >= deadline);
    // Giving up its turn settles the debt, or slow launches would never catch up with it.
    memory.lead.deadline.set(if now >= deadline { u64::MAX } else { deadline });
    // The workers follow the report's link in every order, even in a block with no queue.
    orders::order(lead, 0, 0, 0);
    lead.last_work.set(now);
    memory.fetchers.group.set(1);
    let block_state = context.settings.block_states.at(memory.grid.rank.get() as usize);
    memory.lead.progress.set(Link::within(&block_state.progress));
    memory.workers.reset();
    if let Some(floor) = arch::stack_floor() {
        memory.lead.stack_floor.set(floor);
    }
}

#[inline(always)]
fn run(lead: &Lead, launch: Launch) {
    let settings = &launch.context.get().settings;
    let (idle_ns, backs_off, mut pause) = (settings.idle_ns, settings.backoff_first_ns != 0, 0);
    let undisturbed = block_memory().lead.queues.get().is_power_of_two() && !backs_off;
    let mut served = block_memory().lead.queues.get() == 0;
    if served {
        block_memory().grid.served();
    }
    while !lead.leaving.get() && !goal_reached(lead, launch) {
        match block_memory().grid.news() {
            News::Closed => return,
            News::Run(run) => grid::follow_run(lead, run),
            News::Nothing
                if block_memory().lead.queues.get() == 0 || !served && gives_way(lead) =>
            {
                arch::relax()
            }
            News::Nothing => {
                let is_near = lead.completions.ring.get().is_in_device_memory();
                let polls = if is_near { DEVICE_POLLS } else { POLLS };
                if take_turn(lead, launch, if undisturbed { polls } else { 1 }) {
                    pause = 0;
                } else if backs_off {
                    pause = (2 * pause).max(settings.backoff_first_ns as u32);
                    pause = pause.min(settings.backoff_last_ns as u32);
                    arch::sleep(pause.into());
                }
                if !core::mem::replace(&mut served, true) {
                    if lead.owed.get() && !lead.leaving.get() {
                        context().starved.store(0);
                    }
                    block_memory().grid.served();
                }
                let retired = block_memory().fetchers.survey.get().retired != 0;
                lead.leaving.raise_if(
                    launch.goal == 0
                        && (retired || time_is_up(lead, idle_ns))
                        && block_memory().grid.all_served(),
                );
            }
        }
    }
}

/// Whether a grid command that the last launch could not finish must have its chance first. This
/// block's own commands might otherwise outlast every launch.
#[inline(always)]
fn gives_way(lead: &Lead) -> bool {
    !block_memory().grid.alone() && !lead.owed.get() && context().starved.load() != 0
}

/// Polls the current queue, runs what it has, and moves on. Returns whether there was work.
#[inline(always)]
fn take_turn(lead: &Lead, launch: Launch, polls: u32) -> bool {
    let (before, queue) = (lead.completions.done.get(), block_memory().lead.queue.get());
    orders::prepare(orders::order(lead, 0, 1, Order::LONE));
    block_memory().packets.at(1).mark();
    let group = if launch.goal == 0 { block_memory().fetchers.group.get() } else { 1 };
    let found = requests::poll(lead.completions.ring.get(), before, polls, group);
    let survey = block_memory().fetchers.survey.get();
    if let Some(batch) = found {
        drain(lead, batch);
    }
    let worked = lead.completions.done.get() != before;
    if worked {
        lead.note_work(arch::now());
    }
    let others = survey.waiting & !(1 << queue);
    if others != 0 {
        block_memory().lead.positions[queue as usize % MAX_QUEUES].set(lead.completions.done.get());
        open(lead, queue + 1 + others.rotate_right(queue + 1).trailing_zeros());
    }
    worked
}

/// Makes a queue the current one.
#[inline(always)]
fn open(lead: &Lead, queue: u32) {
    let queue = queue as usize % MAX_QUEUES;
    lead.completions.open(
        queue as u32,
        &context().queues[queue],
        block_memory().lead.positions[queue].get(),
    );
}

#[inline(always)]
fn position(lead: &Lead, queue: u32) -> u64 {
    if queue == block_memory().lead.queue.get() {
        lead.completions.done.get()
    } else {
        block_memory().lead.positions[queue as usize % MAX_QUEUES].get()
    }
}

/// Leaves what the next launch needs.
#[inline(always)]
fn save(lead: &Lead, launch: Launch) {
    let (context, mut queues) = (launch.context.get(), block_memory().lead.queues.get());
    if block_memory().grid.rank.get() == 0 {
        context.deadline.store(block_memory().lead.deadline.get());
    }
    while queues != 0 {
        let queue = queues.trailing_zeros();
        context.positions[queue as usize % MAX_QUEUES].store(position(lead, queue));
        queues &= queues - 1;
    }
}

#[inline(always)]
fn goal_reached(lead: &Lead, launch: Launch) -> bool {
    let (goal, queue) = (launch.goal, launch.goal_queue as u32);
    goal != 0 && block_memory().lead.queues.get() >> queue & 1 != 0 && position(lead, queue) >= goal
}

#[inline(always)]
fn time_is_up(lead: &Lead, idle_ns: u64) -> bool {
    let now = arch::now();
    let idle = |last_work: u64| now.saturating_sub(last_work) >= idle_ns;
    now >= block_memory().lead.deadline.get()
        || idle(lead.last_work.get()) && idle(block_memory().grid.state().last_work.load())
}

/// The `n`th of the queues whose bits are set, counting round and round.
#[inline(always)]
fn nth_queue(mut queues: u32, n: u32) -> u32 {
    if queues.count_ones() > 1 {
        for _ in 0..n % queues.count_ones() {
            queues &= queues - 1;
        }
    }
    queues.trailing_zeros()
}
