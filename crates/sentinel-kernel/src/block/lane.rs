//! Where a worker is.

use super::messages::Running;
use crate::arch::{self, opaque};
use crate::wire::{Link, SERVICE_THREADS};

/// This worker's index in its block.
#[inline(always)]
pub fn lane() -> u32 {
    arch::thread_index() - SERVICE_THREADS
}

/// The workers in the block.
#[inline(always)]
pub fn lanes() -> u32 {
    arch::thread_count() - SERVICE_THREADS
}

/// All that a scope is made from.
#[derive(Clone, Copy)]
pub struct LaneContext {
    /// Its index in its block.
    pub(crate) lane: u32,
    /// Lanes in a block.
    pub(crate) lanes: u32,
    /// The part that it is running, in a grid command.
    pub(crate) block: u32,
    pub(crate) blocks: u32,
    pub(crate) scratch_bytes: u32,
    pub(crate) running: Running,
    pub(crate) state: Link<u8>,
}

impl LaneContext {
    /// The same context, hidden from the optimiser. Otherwise it hoists what every handler in the table
    /// derives from it out of the dispatcher's loops, and each command pays for all of that.
    #[inline(always)]
    pub(crate) fn fresh(self) -> Self {
        let [lane, block, scratch_bytes] = [self.lane, self.block, self.scratch_bytes].map(opaque);
        Self { lane, block, scratch_bytes, ..self }
    }
}
