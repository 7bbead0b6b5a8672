//! One block's shared memory.
#![allow(unsafe_code)]

use super::lead::Lead;
use super::poll::Survey;
use crate::arch::{Beacon, Flag, Local};
use crate::fault::Faults;
use crate::wire::{
    BATCH, Control, FETCH_WARPS, HostWord, Link, MAX_LANES, Ring, Trace, UNIT_WORDS, WARP,
};

/// The packets in one buffer: a batch, and room for a mark after it.
pub const BUFFER: u32 = BATCH + 1;
/// The packets in both buffers. A packet's place among them is called `at`.
pub const BUFFERED: u32 = 2 * BUFFER;

/// In [`BlockMemory::alarm`]: a command of the current order has a fault on record.
pub const FAULTED: u32 = 1;
/// In [`BlockMemory::alarm`]: the workers have ended their step and take no more orders.
pub const LEFT: u32 = 2;

/// As the workers' progress: they are through with the order, or have left.
pub const THROUGH: u32 = u32::MAX;

/// A `bool` in shared memory.
#[repr(transparent)]
pub struct Switch(Local<u32>);

impl Switch {
    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.get() != 0
    }

    #[inline(always)]
    pub fn set(&self, on: bool) {
        self.0.set(on.into());
    }

    #[inline(always)]
    pub fn raise_if(&self, condition: bool) {
        if condition {
            self.set(true);
        }
    }
}

/// A packet in registers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Packet(pub [[u32; 4]; 4]);

impl Packet {
    #[inline(always)]
    pub fn control(&self) -> Control {
        Control(self.0[0][3])
    }
}

/// One unit, aligned for a single access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Quad(pub [u32; 4]);

/// A packet in shared memory.
#[repr(transparent)]
pub struct Place(pub [Local<Quad>; 4]);

impl Place {
    /// Units that go unused are never loaded.
    #[inline(always)]
    pub fn get(&self) -> Packet {
        let [a, b, c, d] = &self.0;
        Packet([a.get().0, b.get().0, c.get().0, d.get().0])
    }

    #[inline(always)]
    pub fn copy_from(&self, other: &Self) {
        let ([a, b, c, d], [to_a, to_b, to_c, to_d]) = (other.get().0, &self.0);
        to_a.set(Quad(a));
        to_b.set(Quad(b));
        to_c.set(Quad(c));
        to_d.set(Quad(d));
    }

    /// Gives the place [`Control::MARK`], which ends a batch and, as an order's first packet, sends
    /// the workers home.
    #[inline(always)]
    pub fn mark(&self) {
        self.0.iter().for_each(|unit| unit.set(Quad([0; 4])));
    }
}

/// Commands for the workers, packed for one access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Order {
    /// The first packet and, in the high half, the end.
    range: u32,
    /// The flags below, then this block's rank and the blocks present, 12 bits each.
    mode: u32,
    /// After this, the workers leave at the end of a step.
    pub deadline: u64,
}

impl Order {
    /// One command, whose success the workers tell the host themselves, as [`Report`] says.
    pub const LONE: u32 = 1;
    /// The workers record when each command runs.
    pub const TRACED: u32 = 2;

    /// An order for this block alone: rank 0, of one present.
    #[inline(always)]
    pub const fn new(start: u32, end: u32, flags: u32, deadline: u64) -> Self {
        Self { range: start | end << 16, mode: flags | 1 << 20, deadline }
    }

    /// For a grid command, of which the workers run the blocks from `rank` on, in steps of `present`.
    #[inline(always)]
    pub fn shared_among(self, rank: u32, present: u32) -> Self {
        Self { mode: self.mode & 0xff | rank << 8 | present << 20, ..self }
    }

    #[inline(always)]
    pub fn start(self) -> u32 {
        self.range & 0xffff
    }

    #[inline(always)]
    pub fn end(self) -> u32 {
        self.range >> 16
    }

    #[inline(always)]
    pub fn has(self, flag: u32) -> bool {
        self.mode & flag != 0
    }

    #[inline(always)]
    pub fn rank(self) -> u32 {
        self.mode >> 8 & 0xfff
    }

    #[inline(always)]
    pub fn present(self) -> u32 {
        self.mode >> 20
    }
}

/// What the workers write, and where, when a lone command has succeeded.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Report {
    pub completed: Link<HostWord>,
    pub position: u64,
}

/// A lane's current command, packed for one access.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Running(u32);

impl Running {
    #[inline(always)]
    pub fn new(at: u32, end: u32, parity: u32) -> Self {
        Self(parity + (at << 1) + (end << 16))
    }

    #[inline(always)]
    pub fn at(self) -> u32 {
        (self.0 & 0xffff) >> 1
    }

    /// Where its step ends.
    #[inline(always)]
    pub fn end(self) -> u32 {
        self.0 >> 16
    }

    /// That of its step.
    #[inline(always)]
    pub fn parity(self) -> u32 {
        self.0 & 1
    }
}

/// Where the workers record a traced order.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tracing {
    pub trace: Trace,
    /// Added to a place in the buffers, gives a position.
    pub origin: u64,
}

/// Packets for the fetchers to read.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Request {
    pub ring: Ring,
    pub position: u64,
    /// Where the first goes.
    pub at: u32,
    pub task: Task,
}

/// What the fetchers do with a request.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Task(pub u32);

/// A block's shared memory, before its scratch memory.
#[repr(C)]
pub struct BlockMemory {
    packets: [Place; BUFFERED as usize],
    /// A copy of the order's first packet, which the workers can load beside the order.
    pub first: Place,
    pub order: Local<Order>,
    pub report: Local<Report>,
    pub request: Local<Request>,
    /// Each fetch warp's answer.
    pub answers: [Local<u32>; FETCH_WARPS as usize],
    pub tracing: Local<Tracing>,
    /// Where lane 0 shows the lead how far the order has got.
    pub progress: Local<Link<Beacon>>,
    /// Where the workers record faults: in a grid command, with the leading block.
    pub faults: Local<Link<Faults>>,
    pub lead: Lead,
    /// Each lane's value in a reduction.
    posted: [Local<u64>; MAX_LANES as usize],
    /// Lane 0 has a command in every step that runs handlers.
    running: [Local<Running>; MAX_LANES as usize],
    /// The parity of the latest step that any lane has ended or exited in.
    pub ended: Flag,
    /// For steps of each parity: not 0 if the workers must not start another.
    halt: [Flag; 2],
    /// Takes a store that is not wanted.
    pub unread: Flag,
    /// The lanes of each warp that have exited.
    pub exited: [Flag; WARP as usize],
    /// [`FAULTED`] and [`LEFT`].
    pub alarm: Flag,
    /// Not 0 if the current grid command has failed in this block. Only workers look at it.
    pub faulted: Flag,
    /// Not 0 once a poller has seen the packet.
    pub found: Flag,
    pub survey: Local<Survey>,
    /// Where the workers go on after lane 0 has run alone.
    pub resume: Local<u32>,
}

/// An element of one of the arrays in block memory. A check here would cost a tenth of a tiny
/// command, so only the CPU backend, which runs the same dispatcher, has one.
#[inline(always)]
fn element<T>(array: &[T], index: u32) -> &T {
    if cfg!(target_arch = "nvptx64") {
        // SAFETY: the dispatcher's lanes are below `MAX_LANES`, its parities below 2, and its places
        // lie within a batch or are the mark after one. A batch holds only whole commands.
        unsafe { array.get_unchecked(index as usize) }
    } else {
        &array[index as usize]
    }
}

impl BlockMemory {
    #[inline(always)]
    pub fn place(&self, at: u32) -> &Place {
        element(&self.packets, at)
    }

    /// The command at `at`.
    #[inline(always)]
    pub fn staged(&self, at: u32) -> Staged<'_> {
        Staged(self, at)
    }

    #[inline(always)]
    pub fn control(&self, at: u32) -> Control {
        self.place(at).get().control()
    }

    #[inline(always)]
    pub fn posted(&self, lane: u32) -> &Local<u64> {
        element(&self.posted, lane)
    }

    #[inline(always)]
    pub fn running(&self, lane: u32) -> &Local<Running> {
        element(&self.running, lane)
    }

    #[inline(always)]
    pub fn halt(&self, parity: u32) -> &Flag {
        element(&self.halt, parity)
    }
}

/// A command in a block's buffers.
#[derive(Clone, Copy)]
pub struct Staged<'a>(&'a BlockMemory, u32);

impl Staged<'_> {
    /// Its first packet.
    #[inline(always)]
    pub fn head(self) -> Packet {
        self.0.place(self.1).get()
    }

    /// Its argument word at `index`.
    #[inline(always)]
    pub fn word(self, index: usize) -> u32 {
        let (unit, word) = (index as u32 / UNIT_WORDS as u32, index as u32 % UNIT_WORDS as u32);
        let [a, b, c, _] = self.0.place(self.1 + unit / 4).0[unit as usize % 4].get().0;
        match word {
            0 => a,
            1 => b,
            _ => c,
        }
    }
}
