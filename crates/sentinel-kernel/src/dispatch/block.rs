//! One block's shared memory, and the barriers that order it.

use crate::arch::{self, Flag, Local};
use crate::fault::Faults;
use crate::wire::{
    BATCH, Control, FETCH_WARPS, Link, MAX_LANES, MAX_QUEUES, Ring, SERVICE_THREADS, Trace,
    UNIT_WORDS, WARP,
};

/// The packets in one buffer: a batch, and room for a mark after it.
pub const BUFFER: u32 = BATCH + 1;
/// The packets in both buffers. A packet's place among them is called `at`.
pub const BUFFERED: u32 = 2 * BUFFER;

/// Ends each step of the workers, and serves handlers' barriers.
pub const STEP: u32 = 1;
/// The workers have an [`Order`].
pub const ORDERED: u32 = 2;
/// The workers have carried it out.
pub const FINISHED: u32 = 3;
/// The fetchers have a [`Request`].
pub const REQUESTED: u32 = 4;
/// The fetchers have answered it.
pub const ANSWERED: u32 = 5;

/// In [`BlockMemory::alarm`]: a command of the current order has a fault on record.
pub const FAULTED: u32 = 1;
/// In [`BlockMemory::alarm`]: the workers have ended their step and exited.
pub const LEFT: u32 = 2;

/// The threads at [`ORDERED`] and [`FINISHED`]: the workers and one other warp.
#[inline(always)]
pub fn handover_threads() -> u32 {
    arch::thread_count() - SERVICE_THREADS + WARP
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

/// Commands for the workers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Order {
    pub start: u32,
    /// Equal to `start` to send the workers home.
    pub end: u32,
    /// Not 0 if the lead follows their progress, and does not just wait for the end.
    pub watched: u32,
    /// Not 0 if they record a trace.
    pub traced: u32,
}

/// What the workers need now and then, which changes seldom.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Duty {
    /// When they should leave.
    pub deadline: u64,
    /// In a grid command, they run the blocks from `rank` on, in steps of `present`.
    pub rank: u32,
    pub present: u32,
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
    units: [[Local<Quad>; 4]; BUFFERED as usize],
    pub order: Local<Order>,
    pub duty: Local<Duty>,
    pub request: Local<Request>,
    /// Each fetch warp's answer.
    pub answers: Answers,
    pub tracing: Local<Tracing>,
    /// Where the workers record faults: in a grid command, with the leading block.
    pub faults: Local<Link<Faults>>,
    /// The next position of each of this block's queues but the current one.
    pub positions: [Local<u64>; MAX_QUEUES],
    /// Each lane's value in a reduction.
    posted: [Local<u64>; MAX_LANES as usize],
    /// Each lane's current command.
    running: [Local<u32>; MAX_LANES as usize],
    /// The lanes of each warp that have exited.
    pub exited: [Flag; WARP as usize],
    /// Not 0 once any has.
    pub short_handed: Flag,
    /// The workers' current step: where it starts and, in the high half, where it ends.
    pub step: Flag,
    /// [`FAULTED`] and [`LEFT`].
    pub alarm: Flag,
    /// Where lane 0 got to while it ran alone.
    pub resume: Local<u32>,
    /// This block's queues, a bit for each.
    pub queues: Local<u32>,
}

/// The fetch warps' answers, which the lead reads in one access.
#[repr(C, align(16))]
pub struct Answers(pub [Local<u32>; FETCH_WARPS as usize]);

impl BlockMemory {
    /// The command at `at`.
    #[inline(always)]
    pub fn staged(&self, at: u32) -> Staged<'_> {
        Staged(&self.units, at)
    }

    #[inline(always)]
    pub fn unit(&self, at: u32, unit: u32) -> &Local<Quad> {
        &self.units[at.min(BUFFERED - 1) as usize][unit as usize % 4]
    }

    #[inline(always)]
    pub fn control(&self, at: u32) -> Control {
        Control(self.unit(at, 0).get().0[3])
    }

    /// Marks the end of a batch with a control word that no command has.
    #[inline(always)]
    pub fn terminate(&self, at: u32) {
        for unit in 0..4 {
            self.unit(at, unit).set(Quad([0; 4]));
        }
    }

    #[inline(always)]
    pub fn posted(&self, lane: u32) -> &Local<u64> {
        &self.posted[lane.min(MAX_LANES - 1) as usize]
    }

    #[inline(always)]
    pub fn running(&self, lane: u32) -> &Local<u32> {
        &self.running[lane.min(MAX_LANES - 1) as usize]
    }
}

/// A command in a block's buffers.
#[derive(Clone, Copy)]
pub struct Staged<'a>(&'a [[Local<Quad>; 4]; BUFFERED as usize], u32);

impl Staged<'_> {
    /// Its first packet. Units that go unused are never loaded.
    #[inline(always)]
    pub fn head(self) -> Packet {
        let [a, b, c, d] = &self.0[self.1.min(BUFFERED - 1) as usize];
        Packet([a.get().0, b.get().0, c.get().0, d.get().0])
    }

    /// Its argument word at `index`.
    #[inline(always)]
    pub fn word(self, index: usize) -> u32 {
        let (units, index) = (self.0.as_flattened(), index as u32);
        let unit = (4 * self.1 + index / UNIT_WORDS as u32).min(4 * BUFFERED - 1);
        let [a, b, c, _] = units[unit as usize].get().0;
        match index % UNIT_WORDS as u32 {
            0 => a,
            1 => b,
            _ => c,
        }
    }
}
