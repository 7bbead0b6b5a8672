//! From a packet to its handler. Each visitor here is compiled into the table's `match`, with only
//! the handlers of the scopes that it serves.
#![allow(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::block::{BlockMemory, Packet};
use super::meeting;
use crate::arch::Beacon;
use crate::command::{Decoder, Layout, ReplyTo};
use crate::scope::Seat;
use crate::table::Visitor;
use crate::wire::{Control, Kind};
use crate::{Argument, Command, Handler, Scope, Table, arch};

/// One lane's part of the command at `at`.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub memory: &'a BlockMemory,
    pub progress: &'a Beacon,
    pub seat: Seat,
    pub at: u32,
    pub head: Packet,
}

impl<'a> Call<'a> {
    /// Says that this lane is starting the command, in a step that ends at `end`. On the `first`
    /// lane, that also means that all before it is done.
    #[inline(always)]
    pub fn announce(self, first: bool, end: u32) {
        self.memory.running(self.seat.lane).set(self.at + (end << 16));
        self.progress.set_if(first, self.at);
    }

    #[inline(always)]
    fn execute<H: Command<'a> + Handler<R>, R: Pod>(self) {
        let mut decoder = Decoder::new(self.head, self.memory.staged(self.at));
        // SAFETY: the host encoded this command for `H`, after a return address if it replies, and
        // the workers bring each lane of the handler's scope here once for it. `Table::visit` has
        // checked the state's type, and keeps `'a` from the handler.
        let (reply_to, command, lanes) = unsafe {
            let reply_to = match size_of::<R>() {
                0 => ReplyTo::zeroed(),
                _ => ReplyTo::decode(&mut decoder),
            };
            (reply_to, H::decode(&mut decoder), H::Scope::new(self.seat))
        };
        match command.run(&lanes) {
            // SAFETY: decoded above, from this command.
            Ok(reply) if lanes.place().0 == 0 => unsafe { reply_to.send(reply) },
            Ok(_) => {}
            Err(fault) => meeting::record(fault),
        }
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
        self.0.seat = self.0.seat.fresh();
        self.0.execute::<H, R>();
    }

    #[inline(always)]
    fn unknown(self) {
        meeting::reject();
    }
}

/// Where a series stopped.
pub struct Next {
    pub at: u32,
    pub control: Control,
    /// The lanes that ended the last command and were in time. The caller must act on any missing.
    pub votes: u32,
}

/// Runs a command, then each that follows it with the control word `like`, in order: on every lane
/// if `TOGETHER`, else on the caller alone.
///
/// Within a series there is no `match`, each packet is loaded while the one before it runs, and
/// every reason to stop shares one branch.
pub struct Series<'a, const TOGETHER: bool> {
    call: Call<'a>,
    like: Control,
    deadline: u64,
}

impl<'a, const TOGETHER: bool> Series<'a, TOGETHER> {
    #[inline(always)]
    pub fn run<T: Table>(call: Call<'a>, like: Control, deadline: u64) -> Next {
        T::visit(call.head.control().opcode(), Self { call, like, deadline })
    }

    #[inline(always)]
    fn repeat(self, packets: u32, execute: impl Fn(Call<'a>)) -> Next {
        let Self { mut call, like, deadline } = self;
        call.seat = call.seat.fresh();
        let all = if TOGETHER { call.seat.lanes } else { 1 };
        loop {
            let current = call;
            call.at = arch::opaque(call.at + packets);
            current.announce(!TOGETHER || call.seat.lane == 0, call.at);
            call.head = call.memory.staged(call.at).head();
            arch::start_handler();
            execute(current);
            let in_time = arch::handler_ended_before(deadline);
            let votes = if TOGETHER { meeting::vote(all, in_time) } else { in_time.into() };
            let (at, control) = (call.at, call.head.control());
            if (votes != all) | (control != like) {
                return Next { at, control, votes };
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
            const { Layout::of::<H, R>().packets as u32 },
            #[inline(always)]
            |call| call.execute::<H, R>(),
        )
    }

    #[inline(always)]
    fn unknown(self) -> Next {
        if TOGETHER {
            misplaced();
        }
        self.repeat(1, |_| meeting::reject())
    }
}
