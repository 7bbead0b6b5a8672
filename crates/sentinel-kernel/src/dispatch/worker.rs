//! The workers: the lanes that run handlers.
//!
//! They go through an order in *steps*, each ended by a barrier. A step is a run of thread commands
//! on lane 0, one block or grid command, or as much of a wave as fits the lanes.
//!
//! A lone warp pays some 5 cycles for each instruction and 20 for each branch, and a tiny command
//! has 100 in all. Read the SASS after any change here.

use super::block::{
    BlockMemory, FINISHED, ORDERED, Order, Packet, Report, THROUGH, handover_threads,
};
use super::execute::{Call, Once, Series};
use super::{meeting, wave};
use crate::arch::Beacon;
use crate::scope::Seat;
use crate::wire::{Control, Kind, Launch, Link, SERVICE_THREADS, WARP};
use crate::{Table, arch};

/// One lane, during one order.
#[derive(Clone, Copy)]
struct Worker {
    memory: &'static BlockMemory,
    progress: Link<Beacon>,
    seat: Seat,
    order: Order,
    report: Report,
}

/// Carries out orders until told to go home.
#[inline(always)]
pub fn serve<T: Table>(launch: Launch) {
    let (memory, settings) = (arch::block_memory(), &launch.context.get().settings);
    let seat = Seat {
        lane: meeting::lane(),
        lanes: arch::thread_count() - SERVICE_THREADS,
        block: 0,
        blocks: settings.blocks as u32,
        scratch_bytes: settings.scratch_bytes as u32,
        state: settings.state,
    };
    loop {
        arch::barrier_sync::<ORDERED>(handover_threads());
        let (mut order, mut head) = (memory.order.get(), memory.first.get());
        let (report, progress) = (memory.report.get(), memory.progress.get());
        order.deadline = meeting::own_deadline(seat.lane, order.deadline);
        let (worker, mut at) = (Worker { memory, progress, report, seat, order }, order.start());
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
        progress.get().set_if(seat.lane == 0, THROUGH);
        arch::barrier_sync::<FINISHED>(handover_threads());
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
    fn alone<T: Table>(self, mut at: u32, mut head: Packet) -> u32 {
        if self.seat.lane == 0 {
            // It stays 0 if the lane panics or is late.
            self.memory.resume.set(0);
            loop {
                let next = Series::<false>::run::<T>(
                    self.call(at, head),
                    head.control(),
                    self.order.deadline,
                );
                self.report(true, true, head.control());
                let in_time = (next.votes != 0) & arch::is_before(self.order.deadline);
                at = next.at;
                if !(in_time & next.control.is_ordered_thread()) {
                    self.memory.resume.set(if in_time { at } else { 0 });
                    break;
                }
                head = self.memory.staged(at).head();
            }
        }
        meeting::resume(self.seat.lanes)
    }

    /// Runs block commands on every lane. Of a grid command, runs this block's part and that of any
    /// block which did not turn up.
    #[inline(always)]
    fn together<T: Table>(mut self, at: u32, mut head: Packet) -> u32 {
        let (control, started, lanes) = (head.control(), arch::now(), self.seat.lanes);
        let one_by_one = control.is(Kind::Grid) | self.order.has(Order::TRACED);
        let like = if one_by_one { Control::NONE } else { control };
        self.seat.block = self.order.rank();
        loop {
            let next = Series::<true>::run::<T>(self.call(at, head), like, self.order.deadline);
            self.report(self.seat.lane == 0, next.votes == lanes, control);
            meeting::settle(lanes, next.votes);
            self.seat.block += self.order.present();
            if !control.is(Kind::Grid) | (self.seat.block >= self.seat.blocks) {
                self.trace(self.seat.lane == 0, at, started);
                if control.is(Kind::Grid) {
                    if self.seat.lane == 0 {
                        let goes_on = self.memory.lead.end_grid_command();
                        self.memory.resume.set(if goes_on { next.at } else { 0 });
                    }
                    return meeting::resume(lanes);
                }
                return next.at;
            }
            head = self.memory.staged(at).head();
        }
    }

    /// Runs warp commands, and thread commands of a wave, each on lanes of its own.
    #[inline(always)]
    fn side_by_side<T: Table>(self, start: u32) -> u32 {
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
        let in_time = arch::is_before(self.order.deadline);
        meeting::settle(lanes, meeting::vote(lanes, in_time));
        self.report(lane == 0, true, self.memory.control(start));
        end
    }

    /// Has `this_lane` tell the host that a lone command has succeeded, if it `ended`,
    /// sooner than the lead could.
    #[inline(always)]
    fn report(self, this_lane: bool, ended: bool, control: Control) {
        let Report { completed, position } = self.report;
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
