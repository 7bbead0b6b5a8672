//! What a block's roles tell each other.

use crate::arch::SharedCell;
use crate::wire::{HostWord, Link, Ring, Trace};

/// In the workers' alarm: a command of the current order has a fault on record.
pub const FAULTED: u32 = 1;
/// In the workers' alarm: they have ended their step and take no more orders.
pub const LEFT: u32 = 2;

/// As the workers' progress: they are through with the order, or have left.
pub const THROUGH: u32 = u32::MAX;

/// A `bool` in shared memory.
#[repr(transparent)]
pub struct SharedBool(SharedCell<u32>);

impl SharedBool {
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

/// Commands for the workers, packed for one access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Order {
    /// The first packet and, in the high half, the end.
    range: u32,
    /// The flags below, and above them the part.
    mode: u32,
    /// After this, the workers leave at the end of a step.
    pub deadline: u64,
}

impl Order {
    /// One command, whose success the workers tell the host themselves, as [`Report`] says.
    pub const LONE: u32 = 1;
    /// The workers record when each command runs.
    pub const TRACED: u32 = 2;
    /// A run that another block leads.
    pub const FOLLOWS: u32 = 4;
    /// One part of one grid command, for which the lead deals with the other blocks.
    pub const PART: u32 = 8;

    #[inline(always)]
    pub const fn new(start: u32, end: u32, flags: u32, deadline: u64) -> Self {
        Self { range: start | end << 16, mode: flags, deadline }
    }

    /// Has the workers run this part of each grid command, and not the first.
    #[inline(always)]
    pub fn for_part(self, part: u32) -> Self {
        Self { mode: self.mode | part << 8, ..self }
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
    pub fn part(self) -> u32 {
        self.mode >> 8
    }
}

/// What the workers write, and where, when a lone command has succeeded.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Report {
    pub completed: Link<HostWord>,
    /// The queue's position after the order, lone or not.
    pub position: u64,
}

/// A lane's current command, packed for one access.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Running(u32);

impl Running {
    #[inline(always)]
    pub fn new(at: u32, parity: u32) -> Self {
        Self(parity + (at << 1))
    }

    /// The same, in a step that ends that many packets after its command starts.
    #[inline(always)]
    pub fn lasting(self, packets: u32) -> Self {
        Self(self.0 & 0xffff | packets << 16)
    }

    #[inline(always)]
    pub fn at(self) -> u32 {
        (self.0 & 0xffff) >> 1
    }

    /// Where its step ends.
    #[inline(always)]
    pub fn end(self) -> u32 {
        self.at() + (self.0 >> 16)
    }

    /// That of the next barrier among the workers: 0 and 1 in turn, so that word left for one is not
    /// taken for the other.
    #[inline(always)]
    pub fn parity(self) -> u32 {
        self.0 & 1
    }

    /// The same, that many packets later.
    #[inline(always)]
    pub fn moved_by(self, packets: u32) -> Self {
        Self(self.0 + (packets << 1))
    }

    #[inline(always)]
    pub fn after_barrier(self) -> Self {
        Self(self.0 ^ 1)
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
pub struct Task(u32);

impl Task {
    pub const GO_HOME: Self = Self(0);
    const POLL: u32 = 1 << 16;

    /// Read up to this many packets, once.
    #[inline(always)]
    pub fn read(packets: u32) -> Self {
        Self(packets)
    }

    /// Poll up to `rounds` times, for one packet or for a `group` of them.
    #[inline(always)]
    pub fn poll(rounds: u32, group: u32) -> Self {
        Self(group << 17 | Self::POLL | rounds)
    }

    #[inline(always)]
    pub fn is_poll(self) -> bool {
        self.0 & Self::POLL != 0
    }

    /// The packets to read, or the rounds to poll.
    #[inline(always)]
    pub fn amount(self) -> u32 {
        self.0 & (Self::POLL - 1)
    }

    #[inline(always)]
    pub fn group(self) -> u32 {
        self.0 >> 17
    }
}

/// The parts of a fetch warp's answer, beside the flags of [`Control`](crate::wire::Control) that its packets have.
pub mod answer {
    /// The number of fresh packets.
    pub const COUNT: u32 = 0xff;
    /// The workers are running the packet.
    pub const STARTED: u32 = 0x100;
}

/// What the last fetch warp finds out beside a poll.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Survey {
    /// This block's queues that have a packet, a bit for each. The polled queue's says that
    /// a second packet is behind the one that is polled for.
    pub waiting: u32,
    /// Not 0 if the host wants this launch to park.
    pub retired: u32,
}
