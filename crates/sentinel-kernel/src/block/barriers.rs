//! The named barriers at which a block's roles wait for each other.
//!
//! Their form is what racecheck can follow. It ignores `barrier.arrive`, so both sides wait. It also
//! loses track of warps that wait at one barrier while another is passed, so where that can happen
//! they meet a second time, which takes some 30 cycles.

use super::lane::lanes;
use crate::arch::barrier_sync;
use crate::wire::{SERVICE_THREADS, WARP};

/// The workers and one other warp.
#[inline(always)]
fn with_workers() -> u32 {
    lanes() + WARP
}

#[inline(always)]
fn twice<const ID: u32>(threads: u32) {
    barrier_sync::<ID>(threads);
    barrier_sync::<ID>(threads);
}

/// The workers end a step, or meet in a handler.
#[inline(always)]
pub fn step(lanes: u32) {
    barrier_sync::<1>(lanes);
}

/// The workers have an order, from the lead or from a poller.
#[inline(always)]
pub fn ordered() {
    twice::<2>(with_workers());
}

/// The workers have carried it out, or have left.
#[inline(always)]
pub fn finished() {
    barrier_sync::<3>(with_workers());
}

/// The fetchers have a request.
#[inline(always)]
pub fn requested() {
    twice::<4>(SERVICE_THREADS);
}

/// The fetchers have answered it.
#[inline(always)]
pub fn answered() {
    twice::<5>(SERVICE_THREADS);
}
