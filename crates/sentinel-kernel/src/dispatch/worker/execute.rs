//! From a packet to its handler. Each visitor here is compiled into the table's `match`, with only
//! the handlers of the scopes that it serves.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::combine;
use super::result::TaggedResult;
use crate::arch::{self, ProgressWord};
use crate::block::{BlockMemory, LaneContext, Order, Packet, Running, lane_sync};
use crate::command::{Argument, Command, Decoder, Handler, Layout, Nop, ReplyTo};
use crate::scope::Scope;
use crate::table::{Table, Visitor};
use crate::wire::{Control, Kind};

/// The most argument words of a block command that are loaded while the one before it runs.
const FEW_WORDS: usize = 7;

/// One lane's part of the command at `at`.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub memory: &'a BlockMemory,
    pub progress: &'a ProgressWord,
    pub context: LaneContext,
    pub at: u32,
    pub head: Packet,
}

impl<'a> Call<'a> {
    /// Says that this lane is starting the command, in a step that ends at `end`. On the `first`
    /// lane, that also means that all before it is done.
    #[inline(always)]
    pub fn announce(mut self, first: bool, end: u32) -> Self {
        self.context.running = Running::new(self.at, end, self.context.running.parity());
        self.memory.workers.running(self.context.lane).set(self.context.running);
        self.progress.set_if(first, self.at);
        self
    }

    /// Returns the lane's place as the handler's barriers have left it.
    #[inline(always)]
    fn execute<H: Command<'a> + Handler<R>, R: Pod>(self) -> Running {
        let mut decoder = Decoder::new(self.head, self.memory.packets.staged(self.at));
        // SAFETY: the host encoded this command for `H`, after a return address if it replies, and
        // the workers bring each lane of the handler's scope here once for it. `Table::visit` has
        // checked the state's type, and keeps `'a` from the handler.
        let (reply_to, command, lanes) = unsafe {
            let reply_to = match size_of::<R>() {
                0 => ReplyTo::zeroed(),
                _ => ReplyTo::decode(&mut decoder),
            };
            (reply_to, H::decode(&mut decoder), H::Scope::new(self.context))
        };
        // SAFETY: decoded above, from this command.
        let result = unsafe { TaggedResult::of(command.result()) };
        let outcome = arch::call_handler(
            #[inline(always)]
            || command.run(&lanes),
        );
        let (own, mut context) = (outcome.map_err(lane_sync::fail).ok(), lanes.context());
        let reply = match H::COMBINE {
            None => own.filter(|_| lanes.place().0 == 0),
            Some(combine) => arch::call_handler(
                #[inline(always)]
                || {
                    let (kind, own) = (H::Scope::KIND, own.unwrap_or(R::zeroed()));
                    combine::lanes(self.memory, &mut context, kind, own, combine)
                },
            ),
        };
        if let Some(reply) = reply {
            // SAFETY: decoded above, from this command.
            unsafe { reply_to.send(reply) };
        }
        if const { !matches!(H::Scope::KIND, Kind::Thread) } {
            lane_sync::end_handler();
        }
        if let Some(result) = result {
            result.send(self.memory, &mut context, H::Scope::KIND);
        }
        context.running
    }
}

/// Stands for a handler in a place where the kind of its commands never sends them.
#[inline(always)]
fn misplaced() -> ! {
    // SAFETY: the host takes a command's kind from its opcode's handler, and makes it a thread
    // command if there is none.
    unsafe { core::hint::unreachable_unchecked() }
}

/// Runs one thread or warp command.
pub struct Once<'a>(Call<'a>);

impl Once<'_> {
    #[inline(always)]
    pub fn run<T: Table>(call: Call<'_>) {
        T::visit(call.head.control().opcode(), Once(call));
    }
}

impl<'a, State> Visitor<'a, State> for Once<'a> {
    type Output = ();

    #[inline(always)]
    fn handler<H: Command<'a> + Handler<R>, R: Pod>(mut self) {
        if const { !matches!(H::Scope::KIND, Kind::Thread | Kind::Warp) } {
            misplaced();
        }
        self.0.context = self.0.context.fresh();
        self.0.execute::<H, R>();
    }

    #[inline(always)]
    fn unknown(self) {
        lane_sync::reject();
    }
}

/// Where a series stopped.
pub struct Next {
    pub at: u32,
    pub control: Control,
    /// Whether its lanes all ended the last command, and in time. If not, the workers must leave.
    pub goes_on: bool,
    /// Has the parity of the next step.
    pub running: Running,
}

/// Runs a command, then each that follows it with the control word `like`, in order: on every lane
/// if `TOGETHER`, else on the caller alone.
///
/// Within a series there is no `match`, and every reason to stop shares one branch.
pub struct Series<'a, const TOGETHER: bool> {
    call: Call<'a>,
    like: Control,
    order: Order,
}

impl<'a, const TOGETHER: bool> Series<'a, TOGETHER> {
    #[inline(always)]
    pub fn run<T: Table>(call: Call<'a>, control: Control, like: Control, order: Order) -> Next {
        T::visit(control.opcode(), Self { call, like, order })
    }

    #[inline(always)]
    fn repeat(self, layout: Layout, execute: impl Fn(Call<'a>) -> Running) -> Next {
        let Self { mut call, like, order } = self;
        call.context.block = order.part();
        call.context = call.context.fresh();
        let memory = call.memory;
        loop {
            let end = arch::opaque(call.at + layout.packets as u32);
            let current = call.announce(!TOGETHER || call.context.lane == 0, end);
            call.at = end;
            // A few arguments can wait in registers, but many would push the handler's out.
            let ahead = !TOGETHER || layout.words <= FEW_WORDS;
            if ahead {
                call.head = memory.packets.staged(call.at).head();
            }
            let running = execute(current);
            let mut goes_on = arch::is_before(order.deadline);
            if TOGETHER {
                call.context.running = running;
                goes_on = lane_sync::end_step(memory, &mut call.context, goes_on);
            }
            if !ahead {
                call.head = memory.packets.staged(call.at).head();
            }
            let (at, control) = (call.at, call.head.control());
            if !goes_on | (control != like) {
                return Next { at, control, goes_on, running: call.context.running };
            }
        }
    }
}

impl<'a, State, const TOGETHER: bool> Visitor<'a, State> for Series<'a, TOGETHER> {
    type Output = Next;

    #[inline(always)]
    fn handler<H: Command<'a> + Handler<R>, R: Pod>(self) -> Next {
        if const {
            match H::Scope::KIND {
                Kind::Block | Kind::Grid => !TOGETHER,
                Kind::Thread => TOGETHER,
                Kind::Warp | Kind::Wait => true,
            }
        } {
            misplaced();
        }
        self.repeat(
            const { Layout::of::<H, R>() },
            #[inline(always)]
            |call| call.execute::<H, R>(),
        )
    }

    #[inline(always)]
    fn unknown(self) -> Next {
        if TOGETHER {
            misplaced();
        }
        self.repeat(const { Layout::of::<Nop, ()>() }, |call| {
            lane_sync::reject();
            call.context.running
        })
    }
}
