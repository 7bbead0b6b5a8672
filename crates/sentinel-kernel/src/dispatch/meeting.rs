//! Barriers that notice a missing lane, and the way out for a lane that cannot go on.
//!
//! A lane that panics cannot unwind, and a trap would poison the whole CUDA context. So it records
//! why and exits. The others find out at their next barrier, which counts votes: at the end of a
//! step all must vote yes, and inside a handler none may. Any other count sends all of them home,
//! the lead reports what had finished, and the next launch resumes after it.

use core::panic::Location;

use super::block::{
    ENDED, FAULTED, FINISHED, LEFT, ORDERED, RESUMED, STEP, THROUGH, handover_threads,
};
use crate::wire::{Cause, SERVICE_THREADS, WARP};
use crate::{Fault, arch};

type Place = &'static Location<'static>;

/// This worker's index in its block.
#[inline(always)]
pub fn lane() -> u32 {
    arch::thread_index() - SERVICE_THREADS
}

/// Fails this lane's current command.
#[cold]
#[inline(never)]
pub fn record(fault: Fault) {
    let memory = arch::block_memory();
    memory.faults.get().get().record(memory.running(lane()).get() & 0xffff, fault);
    memory.alarm.raise(FAULTED);
    memory.faulted.raise(1);
}

/// Fails this lane's current command, which has no handler.
#[cold]
#[inline(never)]
pub fn reject() {
    record(Fault::of(Cause::UnknownOpcode, None));
}

/// A handler's barrier across a warp.
#[inline(always)]
pub fn meet_warp(place: Place) {
    if arch::ballot(true) != u32::MAX {
        abandon(Cause::Diverged, Some(place));
    }
    arch::warp_sync();
}

/// Ends a warp command, showing any lane still at a barrier that this one will not come.
#[inline(always)]
pub fn end_warp() {
    arch::ballot(false);
}

/// A handler's barrier across a block.
#[inline(always)]
pub fn meet_block(lanes: u32, place: Place) {
    if arch::barrier_count::<STEP>(lanes, false) != 0 {
        diverged(place);
    }
    // A lane that has exited casts no vote.
    if arch::block_memory().short_handed.get() != 0 {
        abandon(Cause::Diverged, Some(place));
    }
}

/// Waits for the end of a step, and counts the lanes that are there and in time.
#[inline(always)]
pub fn vote(lanes: u32, in_time: bool) -> u32 {
    arch::barrier_count::<STEP>(lanes, in_time)
}

/// Leaves, as all the others will, unless every lane voted to go on.
#[inline(always)]
pub fn settle(lanes: u32, votes: u32) {
    if votes != lanes {
        part(votes);
    }
}

#[cold]
#[inline(never)]
fn part(votes: u32) -> ! {
    // Only a warp's first lane is ever late. So if none voted yes, the rest were at a handler's
    // barrier, took the count for their own, and have gone on.
    if votes == 0 { abandon(Cause::Diverged, None) } else { leave() }
}

/// Waits for lane 0 to say where the workers go on, and leaves, as all will, if it says nowhere.
///
/// This is not a vote: a warp comes here in pieces after one lane has spun, and synccheck takes
/// a vote like that for divergence.
#[inline(always)]
pub fn resume(lanes: u32) -> u32 {
    arch::barrier_sync::<RESUMED>(lanes);
    match arch::block_memory().resume.get() {
        0 => leave(),
        at => at,
    }
}

/// The deadline as this lane sees it.
#[inline(always)]
pub fn own_deadline(lane: u32, deadline: u64) -> u64 {
    if lane.is_multiple_of(WARP) { deadline } else { u64::MAX }
}

/// Fails the current command of a lane that has panicked, and exits.
pub fn panicked(place: Option<Place>) -> ! {
    abandon(Cause::Panicked, place)
}

#[cold]
#[inline(never)]
fn abandon(cause: Cause, place: Option<Place>) -> ! {
    record(Fault::of(cause, place));
    drop_out()
}

#[cold]
#[inline(never)]
fn diverged(place: Place) -> ! {
    record(Fault::of(Cause::Diverged, Some(place)));
    leave()
}

/// Exits without the other lanes knowing yet. They finish the step, if they can, and follow.
#[cold]
#[inline(never)]
fn drop_out() -> ! {
    let (memory, lane) = (arch::block_memory(), lane());
    memory.short_handed.raise(1);
    let bit = 1 << (lane % WARP);
    if memory.exited[(lane / WARP % WARP) as usize].raise(bit) | bit != u32::MAX {
        arch::exit();
    }
    // A barrier with a thread count waits for ever for a warp that is gone, so its last lane goes
    // to the next one. A lone yes is the wrong count for both kinds.
    arch::barrier_count::<STEP>(arch::thread_count() - SERVICE_THREADS, true);
    leave()
}

/// Exits after a barrier that has told every lane to.
#[cold]
#[inline(never)]
fn leave() -> ! {
    let memory = arch::block_memory();
    memory.alarm.raise(LEFT);
    memory.progress.get().get().set_if(true, THROUGH);
    arch::barrier_sync::<FINISHED>(handover_threads());
    // Every launch ends with these two, whether or not the workers gave up early.
    arch::barrier_sync::<ORDERED>(handover_threads());
    arch::barrier_sync::<ENDED>(arch::thread_count());
    arch::exit()
}
