//! The lead's barriers, and the rest of its warp.
//!
//! A warp counts as whole at a barrier even when 31 of its lanes have returned, so normally they do.
//! Racecheck counts threads instead, and then sees no order in anything that the lead hands over.
//! For it, the other lanes can stay as an *escort* that goes to each barrier with the lead.

use super::block::{ANSWERED, FINISHED, ORDERED, REQUESTED, handover_threads};
use crate::arch::{self, block_memory};
use crate::wire::SERVICE_THREADS;

/// In place of a barrier: the lead is done.
const DISMISSED: u32 = 0;

/// Takes the lead through barrier `ID`.
#[inline(always)]
pub fn pass<const ID: u32>() {
    summon(ID);
    go(ID);
}

#[inline(always)]
pub fn dismiss() {
    summon(DISMISSED);
}

#[inline(always)]
fn summon(barrier: u32) {
    if block_memory().lead.escorted.get() {
        block_memory().errand.set(barrier);
        arch::warp_sync();
        arch::warp_sync();
    }
}

#[inline(always)]
fn go(barrier: u32) {
    match barrier {
        REQUESTED => arch::barrier_sync::<REQUESTED>(SERVICE_THREADS),
        ANSWERED => arch::barrier_sync::<ANSWERED>(SERVICE_THREADS),
        ORDERED => arch::barrier_sync::<ORDERED>(handover_threads()),
        _ => arch::barrier_sync::<FINISHED>(handover_threads()),
    }
}

/// Follows the lead until it is done.
#[inline(always)]
pub fn serve() {
    loop {
        arch::warp_sync();
        let barrier = block_memory().errand.get();
        arch::warp_sync();
        if barrier == DISMISSED {
            return;
        }
        go(barrier);
    }
}
