//! The workers: the lanes that run handlers.
//!
//! They go through an order in *steps*, each ended by a barrier. A step is a run of thread commands
//! on lane 0, one block command, as much of a wave as fits the lanes, or one block's part of a grid
//! command. A barrier across blocks is a step too.
//!
//! A lone warp pays some 5 cycles for each instruction and 20 for each branch, and a tiny command
//! has 100 in all. Read the SASS after any change here.

mod combine;
mod execute;
mod grid;
mod result;
mod wave;

use execute::{Call, Next, Once, Series};

use crate::arch::{self, ProgressWord};
use crate::block::{self, BlockMemory, LaneContext, Order, Packet, Report, Running, THROUGH};
use crate::block::{barriers, block_memory, lane_sync};
use crate::table::Table;
use crate::wire::{Control, Kind, Launch, Link, Pattern, WARP};

/// One lane, during one order.
#[derive(Clone, Copy)]
struct Worker {
    memory: &'static BlockMemory,
    progress: Link<ProgressWord>,
    context: LaneContext,
    order: Order,
}

/// Carries out orders until told to go home.
#[inline(always)]
pub fn serve<T: Table>(launch: Launch) {
    let (memory, settings) = (block_memory(), &launch.context.get().settings);
    let mut context = LaneContext {
        lane: block::lane(),
        lanes: block::lanes(),
        block: 0,
        blocks: settings.blocks as u32,
        scratch_bytes: settings.scratch_bytes as u32,
        running: Running::new(0, 0),
        state: settings.state,
    };
    if const { result::is_needed::<T>() } {
        result::prepare(context);
    }
    loop {
        barriers::ordered();
        let (order, mut control) = (memory.lead.order.get(), memory.first.get().control());
        let progress = memory.lead.progress.get();
        let (mut worker, mut at) = (Worker { memory, progress, context, order }, order.start());
        loop {
            let is_ordered = Pattern::ORDERED_THREAD.matches(control) & !order.has(Order::TRACED);
            if control.is_for_whole_blocks() {
                at = worker.together::<T>(at, control);
            } else if control == Control::MARK {
                return;
            } else {
                if is_ordered {
                    at = worker.alone::<T>(at, control);
                }
                if !is_ordered || Pattern::ORDERED_THREAD.matches(memory.packets.control(at)) {
                    at = worker.side_by_side::<T>(at);
                }
            }
            if at >= order.end() {
                break;
            }
            control = memory.packets.control(at);
        }
        context = worker.context;
        progress.get().set_if(context.lane == 0, THROUGH);
        barriers::finished();
    }
}

/// Each method runs one or more steps from `at`, and returns where they ended.
impl Worker {
    #[inline(always)]
    fn call(self, at: u32, head: Packet) -> Call<'static> {
        Call { memory: self.memory, progress: self.progress.get(), context: self.context, at, head }
    }

    /// Runs the command at `at`, and those after it for as long as they are `wanted`.
    #[inline(always)]
    fn run_while<T: Table, const TOGETHER: bool>(
        mut self,
        mut at: u32,
        mut control: Control,
        wanted: Pattern,
    ) -> Next {
        let deadline = self.order.deadline;
        self.context.running = Running::new(at, self.context.running.parity());
        loop {
            // This load takes no longer than the `match` beside it.
            let call = self.call(at, self.memory.packets.staged(at).head());
            let mut next = Series::<TOGETHER> { call, like: wanted.applied_to(control), deadline }
                .run::<T>(control);
            next.goes_on &= TOGETHER || arch::is_before(deadline);
            if !(next.goes_on & wanted.matches(next.control)) {
                return next;
            }
            (at, control, self.context.running) = (next.at, next.control, next.running);
        }
    }

    /// Has lane 0 run thread commands in order, with no barrier between them. It stops before one
    /// with an empty buffer, even the first.
    #[inline(always)]
    fn alone<T: Table>(&mut self, at: u32, control: Control) -> u32 {
        let mut goes_on = true;
        if self.context.lane == 0 {
            let next = self.run_while::<T, false>(at, control, Pattern::ORDERED_THREAD);
            self.report(true, next.at != at, control);
            self.memory.workers.resume.set(next.at);
            // The workers only leave after a command.
            goes_on = next.goes_on | (next.at == at);
        }
        self.end_step(goes_on);
        self.memory.workers.resume.get()
    }

    /// Runs block commands, or grid commands, on every lane.
    #[inline(always)]
    fn together<T: Table>(&mut self, start: u32, first_control: Control) -> u32 {
        let (memory, order, first) = (self.memory, self.order, self.context.lane == 0);
        let (mut at, mut control) = (start, first_control);
        let (is_grid, only_one) = (control.is(Kind::Grid), order.has(Order::TRACED | Order::PART));
        let started = if order.has(Order::TRACED) { arch::now() } else { 0 };
        let wanted = if is_grid { Pattern::JOINED_GRID } else { Pattern::BLOCK };
        let wanted = if only_one { Pattern::NOTHING } else { wanted };
        self.context.block = order.part();
        if is_grid {
            grid::begin(memory, &mut self.context, at);
        }
        let mut goes_on;
        loop {
            let next = self.run_while::<T, true>(at, control, wanted);
            (at, goes_on, self.context.running) = (next.at, next.goes_on, next.running);
            if !(is_grid & goes_on) || Pattern::JOINED_GRID.matches(next.control) {
                break;
            }
            let onward = grid::end(memory, &mut self.context, at, next.control);
            (at, control, goes_on) = (onward.at, onward.control, onward.goes_on);
            if !(goes_on & onward.is_begun & !only_one) {
                break;
            }
        }
        self.report(first, goes_on, first_control);
        self.trace(first, start, started);
        if goes_on { at } else { lane_sync::leave() }
    }

    /// Runs warp commands, and the thread commands that [`alone`](Self::alone) does not, each on
    /// lanes of its own.
    #[inline(always)]
    fn side_by_side<T: Table>(&mut self, start: u32) -> u32 {
        let LaneContext { lane, lanes, .. } = self.context;
        let (own, end) = wave::deal(self.memory, start..self.order.end(), lane, lanes);
        if let Some(at) = own {
            let (head, started) = (self.memory.packets.staged(at).head(), arch::now());
            let on_a_warp = head.control().is(Kind::Warp);
            let mut call = self.call(at, head);
            call.context.running =
                Running::new(at, call.context.running.parity()).lasting(end - at);
            call.announce(lane == 0);
            Once::run::<T>(call);
            self.trace(!on_a_warp | lane.is_multiple_of(WARP), at, started);
        }
        self.end_step(arch::is_before(self.order.deadline));
        self.report(lane == 0, true, self.memory.packets.control(start));
        end
    }

    #[inline(always)]
    fn end_step(&mut self, in_time: bool) {
        if !lane_sync::end_step(self.memory, &mut self.context, in_time) {
            lane_sync::leave();
        }
    }

    /// Has `this_lane` tell the host that a lone command has succeeded, if it `ended`,
    /// sooner than the lead could.
    #[inline(always)]
    fn report(self, this_lane: bool, ended: bool, control: Control) {
        let Report { completed, position } = self.memory.lead.report.get();
        let clean = self.memory.workers.alarm.is_clear_if(this_lane & self.order.has(Order::LONE));
        completed.get().announce_if(clean & ended, control.has(Control::TOUCHES), position);
    }

    /// Has `this_lane` record that the command at `at` ran from `started` until now, if tracing is on.
    #[inline(always)]
    fn trace(self, this_lane: bool, at: u32, started: u64) {
        if this_lane & self.order.has(Order::TRACED) {
            let tracing = self.memory.lead.tracing.get();
            tracing.trace.record(tracing.origin.wrapping_add(at.into()), started);
        }
    }
}
