//! The warps inside a block.

use super::team::{Operation, Team};
use super::width;
use crate::arch;
use crate::wire::WARP;

impl Team<width::Block> {
    /// The 32 lanes of this lane's warp. Their barriers and reductions wait for no other warp.
    #[inline(always)]
    pub fn warp(&self) -> &Team<width::Warp> {
        // SAFETY: a block consists of whole warps.
        unsafe { self.with_width() }
    }

    /// This warp's index in the block, from 0.
    #[inline(always)]
    pub fn warp_index(&self) -> usize {
        self.index() / WARP as usize
    }

    /// The number of warps in the block.
    #[inline(always)]
    pub fn warps(&self) -> usize {
        self.count() / WARP as usize
    }
}

impl Team<width::Warp> {
    /// A bit for each lane whose `condition` holds, with the first lane's lowest.
    #[track_caller]
    #[inline(always)]
    pub fn ballot(&self, condition: bool) -> u32 {
        self.meet_warp::<()>(Operation::Ballot);
        arch::ballot(condition)
    }
}
