//! Barriers that notice a missing lane, and the way out for a lane that cannot go on.
//!
//! A lane that panics cannot unwind, and a trap would poison the whole CUDA context. So it records
//! why and exits. The end of a step and a handler's barrier are the same hardware barrier, and a lane
//! on its way to one leaves word for any at the other:
//!
//! | A lane that is | sets | which stops |
//! |---|---|---|
//! | ending its step | `ended` | lanes at a handler's barrier |
//! | at a handler's barrier, or late | `halt` | lanes that are ending the step |
//! | exiting | both | all |
//!
//! Those who are stopped go home, the lead reports what had finished, and the next launch resumes
//! after it. A counting barrier would do too, but synccheck takes one for divergence whenever a warp
//! reaches it in pieces.

use core::panic::Location;

use super::barriers;
use super::block::{BlockMemory, FAULTED, LEFT, THROUGH};
use crate::scope::Seat;
use crate::wire::{Cause, SERVICE_THREADS, WARP};
use crate::{Fault, arch};

type Place = &'static Location<'static>;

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

/// Fails this lane's current command.
#[cold]
#[inline(never)]
pub fn record(fault: Fault) {
    let memory = arch::block_memory();
    memory.faults.get().get().record(memory.running(lane()).get().at(), fault);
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
pub fn meet_block(Seat { lanes, parity, .. }: Seat, place: Place) {
    let memory = arch::block_memory();
    memory.halt(parity).set(1);
    barriers::step(lanes);
    if memory.ended.get() == parity {
        diverged(place);
    }
    memory.halt(parity).set(0);
    barriers::step(lanes);
}

/// Waits for the end of a step. Returns whether every lane is there and `in_time`. If not, all must
/// [`leave`].
#[inline(always)]
#[must_use]
pub fn end_step(memory: &BlockMemory, seat: &mut Seat, in_time: bool) -> bool {
    let halt = memory.halt(seat.parity);
    memory.ended.set(seat.parity);
    // Choosing an address takes half as long as deciding whether to store.
    if in_time { &memory.unread } else { halt }.set(1);
    barriers::step(seat.lanes);
    seat.parity ^= 1;
    halt.get() == 0
}

/// Leaves, as all the others will, unless the workers go on.
#[inline(always)]
pub fn settle(goes_on: bool) {
    if !goes_on {
        leave();
    }
}

/// The deadline as this lane sees it. One lane of each warp is enough to watch the clock.
#[inline(always)]
pub fn own_deadline(lane: u32, deadline: u64) -> u64 {
    if lane.is_multiple_of(WARP) { deadline } else { u64::MAX }
}

/// Fails the current command of a lane that has panicked, and exits.
pub fn panicked(place: Option<Place>) -> ! {
    abandon(Cause::Panicked, place)
}

/// Exits without the other lanes knowing yet. They finish the step, if they can, and follow.
#[cold]
#[inline(never)]
fn abandon(cause: Cause, place: Option<Place>) -> ! {
    record(Fault::of(cause, place));
    let (memory, lane) = (arch::block_memory(), lane());
    let parity = memory.running(lane).get().parity();
    memory.ended.set(parity);
    memory.halt(parity).set(1);
    let bit = 1 << (lane % WARP);
    if memory.exited[(lane / WARP % WARP) as usize].raise(bit) | bit != u32::MAX {
        arch::exit();
    }
    // A barrier with a thread count waits for ever for a warp that is gone, so its last lane goes
    // to the next one.
    barriers::step(lanes());
    leave()
}

#[cold]
#[inline(never)]
fn diverged(place: Place) -> ! {
    record(Fault::of(Cause::Diverged, Some(place)));
    leave()
}

/// Exits after a barrier that has told every lane to.
#[cold]
#[inline(never)]
fn leave() -> ! {
    let memory = arch::block_memory();
    memory.alarm.raise(LEFT);
    memory.progress.get().get().set_if(true, THROUGH);
    barriers::finished();
    // The lead ends every launch with this one.
    barriers::ordered();
    arch::exit()
}
