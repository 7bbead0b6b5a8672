//! From a packet to its handler. Each visitor here is compiled into the table's `match`, with only
//! the handlers of the scopes that it serves. On the CPU each arm is a call, since a debug build
//! would otherwise put every handler's locals in one frame, and a large table would overflow the stack.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::combine;
use super::result::TaggedResult;
use crate::arch::{self, ProgressWord};
use crate::block::{BlockMemory, LaneContext, Packet, Running, lane_sync};
use crate::command::{Argument, Command, Decoder, Handler, Layout, Nop, ReplyTo};
use crate::scope::Scope;
use crate::table::{Table, Visitor};
use crate::wire::{Control, Kind};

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
    #[inline(always)]
    fn next(self, control: Control, goes_on: bool) -> Next {
        Next { at: self.at, control, goes_on, running: self.context.running }
    }

    /// Says that this lane is starting the command. On the `first` lane, that also means that all
    /// before it is done.
    #[inline(always)]
    pub fn announce(self, first: bool) {
        self.memory.workers.running(self.context.lane).set(self.context.running);
        self.progress.set_if(first, self.at);
    }

    /// Also returns a bit for each word of the first packet that is a buffer's length.
    #[inline(always)]
    fn decode<H: Command<'a>, R>(self) -> (ReplyTo, H, u32) {
        let mut decoder = Decoder::new(self.head, self.memory.packets.staged(self.at));
        // SAFETY: the host encoded this command for `H`, after a return address if it replies.
        // `Table::visit` keeps `'a` from the handler, which gets one copy.
        unsafe {
            let reply_to = match size_of::<R>() {
                0 => ReplyTo::zeroed(),
                _ => ReplyTo::decode(&mut decoder),
            };
            (reply_to, H::decode(&mut decoder), decoder.lengths)
        }
    }

    /// Returns the lane's place as the handler's barriers have left it.
    #[inline(always)]
    fn execute<H: Command<'a> + Handler<R>, R: Pod>(self) -> Running {
        let (reply_to, command, _) = self.decode::<H, R>();
        // SAFETY: the workers bring each lane of the handler's scope here once for the command, and
        // `Table::visit` has checked the state's type.
        let lanes = unsafe { H::Scope::new(self.context) };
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

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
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

/// The command after a series.
#[derive(Clone, Copy)]
pub struct Next {
    pub at: u32,
    pub control: Control,
    /// Whether the lanes all ended the last step, and in time. If not, the workers must leave.
    pub goes_on: bool,
    /// Has `at`, and the parity of the next step.
    pub running: Running,
}

/// Runs a command, then each that follows it with the control word `like`, in order and until the
/// `deadline`: on every lane if `TOGETHER`, else on the caller alone.
///
/// Within a series there is no `match`, and every reason to stop shares one branch.
pub struct Series<'a, const TOGETHER: bool> {
    pub call: Call<'a>,
    pub like: Control,
    pub deadline: u64,
}

impl<'a, const TOGETHER: bool> Series<'a, TOGETHER> {
    #[inline(always)]
    pub fn run<T: Table>(self, control: Control) -> Next {
        T::visit(control.opcode(), self)
    }

    /// Stops before a command that has a zero in any of the words `lengths`.
    #[inline(always)]
    fn repeat(self, layout: Layout, lengths: u32, execute: impl Fn(Call<'a>) -> Running) -> Next {
        let Self { mut call, like, deadline } = self;
        let packets = layout.packets as u32;
        if call.head.has_zero_in(lengths) {
            return call.next(Control::MARK, true);
        }
        call.context = call.context.fresh();
        call.context.running = call.context.running.lasting(packets);
        loop {
            // SAFETY: tested before the loop, and at the end of each turn.
            unsafe { core::hint::assert_unchecked(!call.head.has_zero_in(lengths)) };
            call.announce(!TOGETHER || call.context.lane == 0);
            let next = call.memory.packets.staged(call.at + packets);
            let ahead = (!TOGETHER).then(|| next.head());
            call.context.running = execute(call).moved_by(packets);
            call.at = arch::opaque(call.at) + packets;
            let is_like = |head: Packet| (head.control() == like) & !head.has_zero_in(lengths);
            if let Some(head) = ahead {
                call.head = head;
                if !(is_like(head) & arch::is_before(deadline)) {
                    return call.next(head.control(), true);
                }
            } else {
                let in_time = arch::is_before(deadline);
                let goes_on = lane_sync::end_step(call.memory, &mut call.context, in_time);
                call.head = next.head();
                if !(goes_on & is_like(call.head)) {
                    return call.next(call.head.control(), goes_on);
                }
            }
        }
    }
}

impl<'a, State, const TOGETHER: bool> Visitor<'a, State> for Series<'a, TOGETHER> {
    type Output = Next;

    #[cfg_attr(target_arch = "nvptx64", inline(always))]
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
        // One lane has nothing to do while it tests a length. Leaving empty buffers to `Once` takes
        // the test from the start of most handlers, and makes it beside the clock's.
        let lengths = if TOGETHER { 0 } else { self.call.decode::<H, R>().2 };
        self.repeat(
            const { Layout::of::<H, R>() },
            lengths,
            #[inline(always)]
            |call| call.execute::<H, R>(),
        )
    }

    #[inline(always)]
    fn unknown(self) -> Next {
        if TOGETHER {
            misplaced();
        }
        self.repeat(const { Layout::of::<Nop, ()>() }, 0, |call| {
            lane_sync::reject();
            call.context.running
        })
    }
}
