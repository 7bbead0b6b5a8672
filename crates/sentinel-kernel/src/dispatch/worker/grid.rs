//! The workers' part in a run of grid commands.
//!
//! A *stretch* is a grid command and the [`JOINED`](crate::wire::Control::JOINED) ones after it, which
//! each block goes through at its own pace. A barrier across blocks ends it. If commands of other
//! kinds come next, the leader runs them before it arrives there, and the followers pass over them.

use crate::arch;
use crate::block::grid_sync::Run;
use crate::block::{BlockMemory, FAULTED, LaneContext, Order, lane_sync};
use crate::wire::{Control, Kind};

// Both functions load the order afresh. What the compiler derived from the workers' copy would be
// kept across every handler and spilled, and a barrier drops spilled values from the cache.

/// Lets the other blocks start the stretch at `at`, unless [`end`] has.
#[inline(always)]
pub fn begin(memory: &BlockMemory, context: &mut LaneContext, at: u32) {
    let (order, lane) = (memory.lead.order.get(), arch::opaque(context.lane));
    if order.has(Order::FOLLOWS | Order::PART) {
    } else if at == order.start() {
        let (queue, end) = (memory.lead.queue.get(), memory.lead.report.get().position);
        let run = Run { queue, end, packets: order.end() - at, by_parts: false };
        memory.grid.announce(run, &memory.packets, at, lane, context.lanes);
        // A slow lane must not keep the others from posting their units. None can fail here.
        _ = lane_sync::end_step(memory, context, true);
    } else if lane == 0 {
        memory.grid.arrive();
    }
}

/// What follows a stretch.
pub struct Onward {
    pub at: u32,
    pub control: Control,
    /// If not, the workers must leave.
    pub goes_on: bool,
    /// Whether another stretch starts there, which needs no [`begin`].
    pub is_begun: bool,
}

/// Ends a stretch before the packet at `at`, which has this `control` word.
#[inline(always)]
pub fn end(memory: &BlockMemory, context: &mut LaneContext, at: u32, control: Control) -> Onward {
    let (order, first) = (memory.lead.order.get(), arch::opaque(context.lane) == 0);
    let mut onward = Onward { at, control, goes_on: true, is_begun: false };
    if order.has(Order::PART) {
        return onward;
    }
    let follows = order.has(Order::FOLLOWS);
    let arrives = follows | control.is(Kind::Grid) & !order.has(Order::TRACED);
    if first & (arrives | order.has(Order::LONE)) {
        memory.grid.release(arrives);
    }
    if follows {
        onward.at = memory.packets.next_grid_command(at, order.end());
        onward.control = memory.packets.control(onward.at);
        memory.lead.progress.get().get().set_if(first, onward.at);
    }
    onward.is_begun = arrives & (onward.at != order.end());
    if first & follows & !onward.is_begun {
        memory.grid.next_barrier();
    } else if first {
        let barrier = memory.grid.wait(arrives);
        onward.goes_on = barrier.is_passed;
        if barrier.faulted {
            memory.workers.alarm.raise(FAULTED);
        }
        // The workers publish a lone command themselves, so this releases it to the host.
        if order.has(Order::LONE) {
            arch::system_fence();
        }
    }
    // This step is not announced, which is sound because no lane can fail in it.
    Onward { goes_on: lane_sync::end_step(memory, context, onward.goes_on), ..onward }
}
