//! The workers: the lanes that run handlers.
//!
//! They go through an order in *steps*, each ended by a barrier. A step is a run of thread commands
//! on lane 0, one block or grid command, or as much of a wave as fits the lanes.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::block::{BlockMemory, FINISHED, ORDERED, Order, Packet, handover_threads};
use super::{meeting, wave};
use crate::command::{Decoder, Layout, ReplyTo};
use crate::scope::Seat;
use crate::table::Visitor;
use crate::wire::{Cause, Control, Kind, Launch, SERVICE_THREADS};
use crate::{Argument, Command, Fault, Handler, Scope, Table, arch};

/// One lane, during one order.
#[derive(Clone, Copy)]
struct Worker<'a> {
    memory: &'a BlockMemory,
    seat: Seat,
    order: Order,
    deadline: u64,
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
        let order = memory.order.get();
        if order.start == order.end {
            return;
        }
        let worker = Worker {
            memory,
            seat,
            order,
            deadline: memory.duty.get().deadline,
        };
        let mut at = order.start;
        loop {
            at = worker.step::<T>(at);
            if at >= order.end {
                break;
            }
        }
        worker.announce(at, at);
        arch::barrier_arrive::<FINISHED>(handover_threads());
    }
}

impl Worker<'_> {
    /// Runs one or more steps from `at`, and returns where they ended.
    #[inline(always)]
    fn step<T: Table>(self, at: u32) -> u32 {
        let head = self.memory.staged(at).head();
        let control = head.control();
        if control.is(Kind::Block) {
            T::visit(
                control.opcode(),
                Series::<{ Kind::Block as u32 }> {
                    worker: self,
                    at,
                    head,
                },
            )
        } else if control.is(Kind::Thread) && !control.has(Control::WAVE) && self.order.traced == 0
        {
            self.alone::<T>(at, head)
        } else if control.is(Kind::Grid) {
            self.grid::<T>(at, head)
        } else {
            self.side_by_side::<T>(at)
        }
    }

    /// Has lane 0 run thread commands in order, with no barrier between them.
    #[inline(always)]
    fn alone<T: Table>(self, mut at: u32, mut head: Packet) -> u32 {
        if self.seat.lane == 0 {
            loop {
                let series = Series::<{ Kind::Thread as u32 }> {
                    worker: self,
                    at,
                    head,
                };
                at = T::visit(head.control().opcode(), series);
                head = self.memory.staged(at).head();
                if !head.control().is(Kind::Thread) || head.control().has(Control::WAVE) {
                    break;
                }
            }
            self.memory.resume.set(at);
        }
        meeting::end_step(self.seat.lanes);
        self.memory.resume.get()
    }

    /// Runs this block's part of a grid command, and that of any block which did not turn up.
    #[inline(always)]
    fn grid<T: Table>(mut self, at: u32, head: Packet) -> u32 {
        let (duty, end) = (self.memory.duty.get(), at + head.control().packets());
        self.announce(at, end);
        self.seat.block = duty.rank;
        while self.seat.block < self.seat.blocks {
            self.once::<T, { Kind::Grid as u32 }>(at, head);
            meeting::end_step(self.seat.lanes);
            self.seat.block += duty.present;
        }
        end
    }

    /// Runs warp commands, and thread commands of a wave, each on lanes of its own.
    #[inline(always)]
    fn side_by_side<T: Table>(self, at: u32) -> u32 {
        let (own, end) = wave::deal(
            self.memory,
            at..self.order.end,
            self.seat.lane,
            self.seat.lanes,
        );
        self.announce(at, end);
        if let Some(at) = own {
            let head = self.memory.staged(at).head();
            if head.control().is(Kind::Warp) {
                self.once::<T, { Kind::Warp as u32 }>(at, head);
                meeting::end_warp();
            } else {
                self.once::<T, { Kind::Thread as u32 }>(at, head);
            }
        }
        self.leave_if_late();
        meeting::end_step(self.seat.lanes);
        end
    }

    #[inline(always)]
    fn once<T: Table, const KIND: u32>(self, at: u32, head: Packet) {
        T::visit(
            head.control().opcode(),
            Once::<KIND> {
                worker: self,
                at,
                head,
            },
        );
    }

    /// Tells the lead that all before `start` is done, and that the step up to `end` has begun.
    #[inline(always)]
    fn announce(self, start: u32, end: u32) {
        if self.order.watched != 0 && self.seat.lane == 0 {
            self.memory.step.release(start | end << 16);
            arch::checkpoint();
        }
    }

    /// Called when this lane's part of a step is done, so that no other step follows the deadline.
    #[inline(always)]
    fn leave_if_late(self) {
        if arch::watches_clock(self.seat.lane, self.seat.lanes) && arch::now() >= self.deadline {
            meeting::drop_out();
        }
    }

    /// Runs this lane's part of the command at `at`.
    #[inline(always)]
    fn execute<'a, H: Command<'a> + Handler<R>, R: Pod>(self, at: u32, head: Packet, traced: bool) {
        self.memory.running(self.seat.lane).set(at);
        let mut decoder = Decoder::new(head, arch::block_memory().staged(at));
        // SAFETY: the host encoded this command for `H`, after a return address if it replies, and
        // each lane of the handler's scope comes here once for it. `Table::visit` has checked the
        // state's type, and keeps `'a` from the handler.
        let (reply_to, command, lanes) = unsafe {
            let reply_to = if size_of::<R>() == 0 {
                ReplyTo::zeroed()
            } else {
                ReplyTo::decode(&mut decoder)
            };
            (reply_to, H::decode(&mut decoder), H::Scope::new(self.seat))
        };
        let first = lanes.place().0 == 0;
        let started = (traced && first).then(arch::now);
        match command.run(&lanes) {
            // SAFETY: decoded above, from this command.
            Ok(reply) if first => unsafe { reply_to.send(reply) },
            Ok(_) => {}
            Err(fault) => meeting::record(fault),
        }
        if let Some(started) = started {
            self.trace(at, started);
        }
    }

    #[cold]
    #[inline(always)]
    fn trace(self, at: u32, started: u64) {
        let tracing = self.memory.tracing.get();
        let position = tracing.origin.wrapping_add(at.into());
        if let Some(span) = tracing.trace.span(position) {
            span.end.store(arch::now());
            span.start.store(started);
            span.after.store(position + 1);
        }
    }

    #[inline(always)]
    fn reject(self, at: u32) {
        self.memory.running(self.seat.lane).set(at);
        meeting::record(Fault::of(Cause::UnknownOpcode, None));
    }
}

/// Runs one command, if its handler's scope is `KIND`. Each scope's call site so gets only its own
/// handlers compiled into it.
struct Once<'w, const KIND: u32> {
    worker: Worker<'w>,
    at: u32,
    head: Packet,
}

impl<'a, State, const KIND: u32> Visitor<'a, State> for Once<'a, KIND> {
    type Output = ();

    #[inline(always)]
    fn handler<H: Command<'a> + Handler<R>, R: Pod>(self) {
        if const { H::Scope::KIND as u32 == KIND } {
            self.worker
                .execute::<H, R>(self.at, self.head, self.worker.order.traced != 0);
        } else {
            self.worker.reject(self.at);
        }
    }

    #[inline(always)]
    fn unknown(self) {
        self.worker.reject(self.at);
    }
}

/// Runs a command and those after it that have the same control word, in order, and gives where
/// they end. Within the series there is no `match`, and each packet is loaded a command ahead.
struct Series<'w, const KIND: u32> {
    worker: Worker<'w>,
    at: u32,
    head: Packet,
}

impl<const KIND: u32> Series<'_, KIND> {
    #[inline(always)]
    fn end_command(&self) {
        self.worker.leave_if_late();
        if KIND == Kind::Block as u32 {
            meeting::end_step(self.worker.seat.lanes);
        }
    }

    #[inline(always)]
    fn reject(self) -> u32 {
        let end = self.at + self.head.control().packets();
        self.worker.announce(self.at, end);
        self.worker.reject(self.at);
        self.end_command();
        end
    }
}

impl<'a, State, const KIND: u32> Visitor<'a, State> for Series<'a, KIND> {
    type Output = u32;

    #[inline(always)]
    fn handler<H: Command<'a> + Handler<R>, R: Pod>(mut self) -> u32 {
        if const { H::Scope::KIND as u32 != KIND } {
            return self.reject();
        }
        let (worker, control) = (self.worker, self.head.control());
        let traced = KIND == Kind::Block as u32 && worker.order.traced != 0;
        loop {
            let end = self.at + const { Layout::of::<H, R>().packets as u32 };
            let next = worker.memory.staged(end).head();
            worker.announce(self.at, end);
            worker.execute::<H, R>(self.at, self.head, traced);
            self.end_command();
            if next.control() != control {
                return end;
            }
            (self.at, self.head) = (end, next);
        }
    }

    #[inline(always)]
    fn unknown(self) -> u32 {
        self.reject()
    }
}
