//! What the lead keeps to itself.

use super::completions::Completions;
use crate::arch::{self, SharedCell};
use crate::block::{LEAD_OFFSET, MEMORY_OFFSET, SharedBool, block_memory};
use crate::wire::Context;

/// It lives in shared memory: every thread of a kernel gets as many registers as the neediest, and
/// each poll drops spilled ones from the cache.
#[repr(C)]
pub struct Lead {
    pub completions: Completions,
    pub last_work: SharedCell<u64>,
    /// The launch is over for this block.
    pub leaving: SharedBool,
    /// Whether the other blocks are waiting for this one's first turn.
    pub owed: SharedBool,
}

const _: () = assert!(LEAD_OFFSET + size_of::<Lead>() <= MEMORY_OFFSET);

impl Lead {
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn get() -> &'static Self {
        // SAFETY: its own place, which it fits.
        unsafe { arch::shared(LEAD_OFFSET) }
    }

    #[inline(always)]
    pub fn note_work(&self, now: u64) {
        let grid = &block_memory().grid;
        self.last_work.set(now);
        if !grid.alone() {
            grid.state().last_work.store(now);
        }
    }
}

#[inline(always)]
pub fn context() -> &'static Context {
    block_memory().context()
}
