//! The workers: the lanes that run handlers.
//!
//! They go through an order in *steps*, each ended by a barrier. A step is a run of thread commands
//! on lane 0, one block command, as much of a wave as fits the lanes, or one block's part of a grid
//! command. The wait for the other blocks after a grid command is a step too.
//!
//! A lone warp pays some 5 cycles for each instruction and 20 for each branch, and a tiny command
//! has 100 in all. Read the SASS after any change here.

use super::barriers;
use super::block::{BlockMemory, Order, Packet, Report, THROUGH};
use super::execute::{Call, Once, Series};
use super::{meeting, wave};
use crate::arch::Beacon;
use crate::scope::Seat;
use crate::wire::{Control, Kind, Launch, Link, WARP};
use crate::{Table, arch};

/// One lane, during one order.
#[derive(Clone, Copy)]
struct Worker {
    memory: &'static BlockMemory,
    progress: Link<Beacon>,
    seat: Seat,
    order: Order,
}

/// Carries out orders until told to go home.
#[inline(always)]
pub fn serve<T: Table>(launch: Launch) {
    let (memory, settings) = (arch::block_memory(), &launch.context.get().settings);
    let mut seat = Seat {
        lane: meeting::lane(),
        lanes: meeting::lanes(),
        block: 0,
        blocks: settings.blocks as u32,
        scratch_bytes: settings.scratch_bytes as u32,
        parity: 0,
        state: settings.state,
    };
    loop {
        barriers::ordered();
        let (mut order, mut head) = (memory.order.get(), memory.first.get());
        let progress = memory.progress.get();
        order.deadline = meeting::own_deadline(seat.lane, order.deadline);
        let (mut worker, mut at) = (Worker { memory, progress, seat, order }, order.start());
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
            head = memory.staged(at).head();
        }
        seat = worker.seat;
        progress.get().set_if(seat.lane == 0, THROUGH);
        barriers::finished();
    }
}

/// Each method runs one or more steps from `at`, and returns where they ended.
impl Worker {
    #[inline(always)]
    fn call(self, at: u32, head: Packet) -> Call<'static> {
        Call { memory: self.memory, progress: self.progress.get(), seat: self.seat, at, head }
    }

    /// Has lane 0 run thread commands in order, with no barrier between them.
    #[inline(always)]
    fn alone<T: Table>(&mut self, mut at: u32, mut head: Packet) -> u32 {
        let mut in_time = true;
        if self.seat.lane == 0 {
            loop {
                let next =
                    Series::<false>::run::<T>(self.call(at, head), head.control(), self.order);
                self.report(true, true, head.control());
                in_time = next.goes_on & arch::is_before(self.order.deadline);
                at = next.at;
                if !(in_time & next.control.is_ordered_thread()) {
                    break;
                }
                head = self.memory.staged(at).head();
            }
            self.memory.resume.set(at);
        }
        self.end_step(in_time);
        self.memory.resume.get()
    }

    /// Runs block or grid commands on every lane.
    #[inline(always)]
    fn together<T: Table>(&mut self, at: u32, head: Packet) -> u32 {
        let (control, started, first) = (head.control(), arch::now(), self.seat.lane == 0);
        let like = if self.order.has(Order::TRACED) { Control::NONE } else { control };
        let next = Series::<true>::run::<T>(self.call(at, head), like, self.order);
        self.report(first, next.goes_on, control);
        self.trace(first, at, started);
        meeting::settle(next.goes_on);
        self.seat.parity = next.parity;
        next.at
    }

    /// Runs warp commands, and thread commands of a wave, each on lanes of its own.
    #[inline(always)]
    fn side_by_side<T: Table>(&mut self, start: u32) -> u32 {
        let Seat { lane, lanes, .. } = self.seat;
        let (own, end) = wave::deal(self.memory, start..self.order.end(), lane, lanes);
        if let Some(at) = own {
            let (head, started) = (self.memory.staged(at).head(), arch::now());
            let on_a_warp = head.control().is(Kind::Warp);
            self.call(at, head).announce(lane == 0, end);
            Once::run::<T>(self.call(at, head));
            if on_a_warp {
                meeting::end_warp();
            }
            self.trace(!on_a_warp | lane.is_multiple_of(WARP), at, started);
        }
        self.end_step(arch::is_before(self.order.deadline));
        self.report(lane == 0, true, self.memory.control(start));
        end
    }

    #[inline(always)]
    fn end_step(&mut self, in_time: bool) {
        meeting::settle(meeting::end_step(self.memory, &mut self.seat, in_time));
    }

    /// Has `this_lane` tell the host that a lone command has succeeded, if it `ended`,
    /// sooner than the lead could.
    #[inline(always)]
    fn report(self, this_lane: bool, ended: bool, control: Control) {
        let Report { completed, position } = self.memory.report.get();
        let clean = self.memory.alarm.is_clear_if(this_lane & self.order.has(Order::LONE));
        completed.get().announce_if(clean & ended, control.has(Control::TOUCHES), position);
    }

    /// Has `this_lane` record that the command at `at` ran from `started` until now, if tracing is on.
    #[inline(always)]
    fn trace(self, this_lane: bool, at: u32, started: u64) {
        if this_lane & self.order.has(Order::TRACED) {
            let tracing = self.memory.tracing.get();
            let position = tracing.origin.wrapping_add(at.into());
            if let Some(span) = tracing.trace.span(position) {
                span.end.store(arch::now());
                span.start.store(started);
                span.after.store(position + 1);
            }
        }
    }
}
