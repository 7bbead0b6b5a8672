//! The sizes of a bus, of its blocks and of their batches.

/// The most queues that a bus can have.
pub const MAX_QUEUES: usize = 32;
/// Threads in a warp.
pub const WARP: u32 = 32;
/// The threads of each block that run no handler: the lead's warp and the fetchers.
pub const SERVICE_THREADS: u32 = WARP * (1 + FETCH_WARPS);
/// The most lanes that a block can have beside its service threads.
pub const MAX_LANES: u32 = 1024 - SERVICE_THREADS;

/// The most packets that one poll looks for.
pub const GROUP: u32 = 16;

pub(crate) const FETCH_WARPS: u32 = 4;
/// The packets that one fetch warp reads at once: as many as leave room for the default scratch memory
/// in the 64 KiB that Turing gives a block.
pub(crate) const WARP_BATCH: u32 = 72;
/// The most packets that are fetched at once.
pub(crate) const BATCH: u32 = FETCH_WARPS * WARP_BATCH;
/// The packets in one of a block's two buffers: a batch, and room for a mark after it.
pub(crate) const BUFFER: u32 = BATCH + 1;
/// The packets in both buffers. A packet's place among them is called `at`.
pub(crate) const BUFFERED: u32 = 2 * BUFFER;
