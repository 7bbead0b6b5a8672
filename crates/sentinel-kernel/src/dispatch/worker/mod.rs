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

use execute::{Call, Once, Series};

use crate::arch::{self, ProgressWord};
use crate::block::{self, BlockMemory, LaneContext, Order, Packet, Report, Running, THROUGH};
use crate::block::{barriers, block_memory, lane_sync};
use crate::table::Table;
use crate::wire::{Control, Kind, Launch, Link, WARP};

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
        running: Running::new(0, 0, 0),
        state: settings.state,
    };
    if const { result::is_needed::<T>() } {
        result::prepare(context);
    }
    loop {
        barriers::ordered();
        let (mut order, mut head) = (memory.lead.order.get(), memory.first.get());
        let progress = memory.lead.progress.get();
        // One lane of each warp is enough to watch the clock.
        if !context.lane.is_multiple_of(WARP) {
            order.deadline = u64::MAX;
        }
        let (mut worker, mut at) = (Worker { memory, progress, context, order }, order.start());
        loop {
            let control = head.control();
            at = if control.is_for_whole_blocks() {
                worker.together::<T>(at, head)
            } else if control.is_ordered_thread() & !order.has(Order::TRACED) {
                worker.alone::<T>(at, head)
            } else if control != Control::MARK {
                worker.side_by_side::<T>(at)
            } else {
                return;
            };
            if at >= order.end() {
                break;
            }
            head = memory.packets.staged(at).head();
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

    /// Has lane 0 run thread commands in order, with no barrier between them.
    #[inline(always)]
    fn alone<T: Table>(&mut self, mut at: u32, mut head: Packet) -> u32 {
        let mut in_time = true;
        if self.context.lane == 0 {
            let mut control = head.control();
            loop {
                let next =
                    Series::<false>::run::<T>(self.call(at, head), control, control, self.order);
                self.report(true, true, control);
                (at, control, in_time) = (next.at, next.control, next.goes_on);
                if !(in_time & control.is_ordered_thread()) {
                    break;
                }
                head = self.memory.packets.staged(at).head();
            }
            self.memory.workers.resume.set(at);
        }
        self.end_step(in_time);
        self.memory.workers.resume.get()
    }

    /// Runs block commands, or grid commands, on every lane.
    #[inline(always)]
    fn together<T: Table>(&mut self, mut at: u32, mut head: Packet) -> u32 {
        let (memory, order, first) = (self.memory, self.order, self.context.lane == 0);
        let (mut control, start) = (head.control(), at);
        let (is_grid, only_one) = (control.is(Kind::Grid), order.has(Order::TRACED | Order::PART));
        let started = if order.has(Order::TRACED) { arch::now() } else { 0 };
        if is_grid {
            grid::begin(memory, &mut self.context, at);
        }
        loop {
            let like = control.with(if is_grid { Control::JOINED } else { 0 });
            let like = if only_one { Control::NONE } else { like };
            let next = Series::<true>::run::<T>(self.call(at, head), control, like, order);
            (at, self.context.running) = (next.at, next.running);
            let mut goes_on = next.goes_on;
            let mut more =
                if is_grid { next.control.is_joined_grid() } else { next.control.is(Kind::Block) };
            if is_grid & goes_on & !more {
                let onward = grid::end(memory, &mut self.context, at, next.control);
                (at, goes_on, more) = (onward.at, onward.goes_on, onward.is_begun);
            }
            if !(goes_on & more & !only_one) {
                self.report(first, goes_on, control);
                self.trace(first, start, started);
                return if goes_on { at } else { lane_sync::leave() };
            }
            head = memory.packets.staged(at).head();
            control = head.control();
        }
    }

    /// Runs warp commands, and thread commands of a wave, each on lanes of its own.
    #[inline(always)]
    fn side_by_side<T: Table>(&mut self, start: u32) -> u32 {
        let LaneContext { lane, lanes, .. } = self.context;
        let (own, end) = wave::deal(self.memory, start..self.order.end(), lane, lanes);
        if let Some(at) = own {
            let (head, started) = (self.memory.packets.staged(at).head(), arch::now());
            let on_a_warp = head.control().is(Kind::Warp);
            Once::run::<T>(self.call(at, head).announce(lane == 0, end));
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
