//! The workers' part in a run of grid commands.
//!
//! A *stretch* is a grid command and the [`JOINED`](crate::wire::Control::JOINED) ones after it, which
//! each block goes through at its own pace. A barrier across blocks ends it. If commands of other
//! kinds come next, the leader runs them before it arrives there, and the followers pass over them.

use crate::arch::ProgressWord;
use crate::block::grid_sync::Run;
use crate::block::{BlockMemory, FAULTED, LaneContext, Order, lane_sync};
use crate::wire::Kind;

/// Lets the other blocks start the stretch at `at`, unless [`end`] has.
#[inline(always)]
pub fn begin(memory: &BlockMemory, context: &mut LaneContext, order: Order, at: u32) {
    if order.has(Order::FOLLOWS | Order::PART) {
    } else if at == order.start() {
        let (queue, end) = (memory.lead.queue.get(), memory.lead.report.get().position);
        let run = Run { queue, end, packets: order.end() - at, by_parts: false };
        memory.grid.announce(run, &memory.packets, at, context.lane, context.lanes);
        // A slow lane must not keep the others from posting their units. None can fail here.
        _ = lane_sync::end_step(memory, context, true);
    } else if context.lane == 0 {
        memory.grid.arrive();
    }
}

/// Ends a stretch before `at`. Returns where this block goes on, and whether it may: if not, the
/// workers must leave.
///
/// A grid command there needs no [`begin`], unless the order is traced.
#[inline(always)]
pub fn end(
    memory: &BlockMemory,
    context: &mut LaneContext,
    order: Order,
    progress: &ProgressWord,
    mut at: u32,
) -> (u32, bool) {
    if order.has(Order::PART) {
        return (at, true);
    }
    let (first, follows) = (context.lane == 0, order.has(Order::FOLLOWS));
    let arrives = follows | memory.packets.control(at).is(Kind::Grid) & !order.has(Order::TRACED);
    if first & arrives {
        memory.grid.arrive();
    }
    if follows {
        at = memory.packets.next_grid_command(at, order.end());
        progress.set_if(first, at);
    }
    let mut passed = true;
    if first & follows & (at == order.end()) {
        memory.grid.next_barrier();
    } else if first {
        match memory.grid.wait(arrives) {
            Some(barrier) if barrier.faulted => _ = memory.workers.alarm.raise(FAULTED),
            barrier => passed = barrier.is_some(),
        }
    }
    // This step is not announced, which is sound because no lane can fail in it.
    (at, lane_sync::end_step(memory, context, passed))
}
