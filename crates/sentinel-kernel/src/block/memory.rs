//! One block's shared memory, grouped by the role that writes it.
#![allow(unsafe_code)]

use core::mem::offset_of;

use super::grid_sync::GridSync;
use super::messages::{Order, Report, Request, Running, Survey, Tracing};
use super::packets::{Buffers, SharedPacket, Uint4, element};
use crate::arch::{self, ProgressWord, SharedCell, SharedFlag};
use crate::wire::{
    Context, FETCH_WARPS, Launch, Link, MAX_LANES, MAX_QUEUES, OUTBOX_LANES, Signals, Status, WARP,
};

/// The lead's own state comes first, after a gap that keeps its address from being null.
pub const LEAD_OFFSET: usize = 16;
/// Where that ends, and the [`BlockMemory`] starts.
pub const MEMORY_OFFSET: usize = 96;
/// The shared memory that each block needs before its scratch memory.
pub const BLOCK_BYTES: usize = MEMORY_OFFSET + size_of::<BlockMemory>();

const WARPS: usize = (MAX_LANES / WARP) as usize;

/// The memory that this thread's roles share.
#[inline(always)]
pub fn block_memory() -> &'static BlockMemory {
    // SAFETY: its own place, which every launch has room for. Only a block's threads get here.
    unsafe { arch::shared(MEMORY_OFFSET) }
}

/// The block's scratch memory, which is aligned to 16.
#[inline(always)]
pub fn scratch() -> *mut u8 {
    arch::shared_pointer(BLOCK_BYTES)
}

/// Where the lanes write a tagged result: the end of the places for an exchange.
#[inline(always)]
pub fn outbox() -> *mut u32 {
    const OFFSET: usize =
        MEMORY_OFFSET + offset_of!(BlockMemory, workers.posted) + 8 * OUTBOX_LANES as usize;
    const { assert!(OFFSET.is_multiple_of(16)) };
    arch::shared_pointer(OFFSET).cast()
}

#[repr(C)]
pub struct BlockMemory {
    /// Filled by the fetchers. The lead marks the end of each batch.
    pub packets: Buffers,
    /// A copy of the order's first packet, which the workers can load beside the order.
    pub first: SharedPacket,
    pub lead: FromLead,
    pub fetchers: FromFetchers,
    pub workers: FromWorkers,
    /// The lead's, which lane 0 borrows during a run of grid commands.
    pub grid: GridSync,
}

impl BlockMemory {
    #[inline(always)]
    pub fn context(&self) -> &'static Context {
        self.lead.launch.get().context.get()
    }

    /// The queue and the position of the packet at `at` in the current order.
    #[inline(always)]
    pub fn origin_of(&self, at: u32) -> (u32, u64) {
        let order = self.lead.order.get();
        let queue = if order.has(Order::FOLLOWS) { &self.grid.followed } else { &self.lead.queue };
        (queue.get(), self.lead.report.get().position - u64::from(order.end() - at))
    }
}

#[repr(C)]
pub struct FromLead {
    pub order: SharedCell<Order>,
    pub report: SharedCell<Report>,
    pub request: SharedCell<Request>,
    pub tracing: SharedCell<Tracing>,
    /// Where lane 0 shows the lead how far the order has got.
    pub progress: SharedCell<Link<ProgressWord>>,
    pub launch: SharedCell<Launch>,
    /// The launch's, from 1.
    pub number: SharedCell<u64>,
    pub signals: SharedCell<Link<Signals>>,
    /// When the launch must park.
    pub deadline: SharedCell<u64>,
    /// The next position of each of this block's queues but the current one.
    pub positions: [SharedCell<u64>; MAX_QUEUES],
    /// The current queue's.
    pub status: SharedCell<Link<Status>>,
    /// The current queue.
    pub queue: SharedCell<u32>,
    /// This block's queues, a bit for each.
    pub queues: SharedCell<u32>,
    /// A handler's calls may not take the stack below this.
    pub stack_floor: SharedCell<u32>,
}

#[repr(C)]
pub struct FromFetchers {
    /// Each fetch warp's.
    pub answers: [SharedCell<u32>; FETCH_WARPS as usize],
    pub survey: SharedCell<Survey>,
    /// How many packets the current queue's commands have been coming in.
    pub group: SharedCell<u32>,
    /// Not 0 once a poller has seen the packet.
    pub found: SharedFlag,
}

/// The lead resets these only while the workers wait for an order.
#[repr(C, align(16))]
pub struct FromWorkers {
    /// Each lane's value in an exchange.
    posted: [SharedCell<u64>; MAX_LANES as usize],
    /// What each warp brought to the latest barrier of each parity.
    values: [[Halves; 2]; 2],
    sites: [[SharedFlag; 2]; WARPS],
    halts: [SharedFlag; 2],
    /// Lane 0 has a command in every step that runs handlers.
    running: [SharedCell<Running>; MAX_LANES as usize],
    /// The lanes of each warp that have exited.
    exited: [SharedFlag; WARPS],
    /// Takes a store that is not wanted.
    pub unread: SharedFlag,
    /// [`FAULTED`](super::FAULTED) and [`LEFT`](super::LEFT).
    pub alarm: SharedFlag,
    /// Where the workers go on after lane 0 has run alone.
    pub resume: SharedCell<u32>,
}

/// The low or the high half of each warp's value. Apart, small values load four at a time.
#[repr(C, align(16))]
struct Halves([SharedCell<u32>; WARPS]);

impl Halves {
    #[inline(always)]
    fn usual(&self) -> [u32; 8] {
        // SAFETY: the cells are transparent, more than eight, and aligned for units.
        let [first, second] = unsafe { &*self.0.as_ptr().cast::<[SharedCell<Uint4>; 2]>() };
        let ([a, b, c, d], [e, f, g, h]) = (first.get().0, second.get().0);
        [a, b, c, d, e, f, g, h]
    }
}

/// What the warps bring to one barrier.
#[derive(Clone, Copy)]
pub struct Arrivals<'a> {
    workers: &'a FromWorkers,
    parity: u32,
}

impl<'a> Arrivals<'a> {
    #[inline(always)]
    pub fn set_value(self, warp: u32, value: u64) {
        let [low, high] = element(&self.workers.values, self.parity);
        element(&low.0, warp).set(value as u32);
        element(&high.0, warp).set((value >> 32) as u32);
    }

    #[inline(always)]
    pub fn values(self) -> Values<'a> {
        let halves = element(&self.workers.values, self.parity);
        let (low, high) = (halves[0].usual(), halves[1].usual());
        let mut usual = [0; 8];
        for (warp, value) in usual.iter_mut().enumerate() {
            *value = u64::from(high[warp]) << 32 | u64::from(low[warp]);
        }
        Values { usual, halves }
    }

    /// The id of the barrier that the warp takes it for.
    #[inline(always)]
    pub fn site(self, warp: u32) -> &'a SharedFlag {
        element(element(&self.workers.sites, warp), self.parity)
    }

    /// Not 0 if the workers must not start another step.
    #[inline(always)]
    pub fn halt(self) -> &'a SharedFlag {
        element(&self.workers.halts, self.parity)
    }
}

/// The values that the warps have brought to a barrier.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    /// Those of as many warps as a default block has, which are loaded together.
    pub usual: [u64; 8],
    halves: &'a [Halves; 2],
}

impl Values<'_> {
    #[inline(always)]
    pub fn of(self, warp: u32) -> u64 {
        let [low, high] = self.halves;
        u64::from(element(&high.0, warp).get()) << 32 | u64::from(element(&low.0, warp).get())
    }
}

impl FromWorkers {
    /// Makes ready for a launch.
    #[inline(always)]
    pub fn reset(&self) {
        self.alarm.set(0);
        self.halts.iter().for_each(|halt| halt.set(0));
        self.exited.iter().for_each(|lanes| lanes.set(0));
    }

    #[inline(always)]
    pub fn arrivals(&self, parity: u32) -> Arrivals<'_> {
        Arrivals { workers: self, parity }
    }

    #[inline(always)]
    pub fn posted(&self, lane: u32) -> &SharedCell<u64> {
        element(&self.posted, lane)
    }

    #[inline(always)]
    pub fn running(&self, lane: u32) -> &SharedCell<Running> {
        element(&self.running, lane)
    }

    #[inline(always)]
    pub fn exited(&self, warp: u32) -> &SharedFlag {
        element(&self.exited, warp)
    }
}
