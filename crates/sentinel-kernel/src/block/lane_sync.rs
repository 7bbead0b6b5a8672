//! Barriers that notice a missing lane, and the way out for a lane that cannot go on.
//!
//! Each wait in a handler has a [`Site`], and so has the handler's end. A warp's lanes first compare
//! their sites, which is the one instruction that any of them can be waiting at. Across a block, the
//! end of a step and a handler's barrier are then the same hardware barrier, and a warp on its way
//! there leaves word for the others:
//!
//! | A warp that is | leaves | and goes on if |
//! |---|---|---|
//! | ending its step | the site `END`; `halt` if it is late | `halt` is clear |
//! | at a handler's barrier | its site, and `halt` | every warp left that site |
//! | losing a lane | `END` and `halt` | never |
//!
//! A lane that panics cannot unwind, and a trap would poison the whole CUDA context. So it records
//! why and exits. Those who are stopped go home, the lead reports what had finished, and the next
//! launch resumes after it.

use super::barriers;
use super::lane::{LaneContext, lane, lanes};
use super::memory::{BlockMemory, Values, block_memory};
use super::messages::{FAULTED, LEFT, THROUGH};
use crate::arch::{self, Message};
use crate::fault::{Cause, Fault};
use crate::wire::{Incident, Place, WARP};

/// The id of the site at the end of a handler.
const END: u32 = 0;

/// A place in a handler where lanes wait for each other.
#[derive(Clone, Copy)]
pub struct Site {
    place: Place,
    id: u32,
}

impl Site {
    /// `operation`, from 1 to 255, tells apart what generic code may do at one place.
    #[inline(always)]
    pub fn new(place: Place, operation: u32) -> Self {
        let spot = (place.line() << 8) + place.column();
        let spot = spot ^ arch::file_id(place.file()).wrapping_mul(0x9e37_79b1);
        Self { place, id: spot << 8 | operation }
    }
}

/// Waits for the warp's lanes, which must all come to this site.
#[inline(always)]
pub fn meet_warp(site: Site) {
    if !arch::match_all(site.id) {
        diverged_in_warp(site.place, site.id);
    }
    arch::warp_sync();
}

/// Ends a handler, showing any lane of the warp that still waits that this one will not come.
#[inline(always)]
pub fn end_handler() {
    arch::match_all(END);
}

/// After [`meet_warp`], waits for the block's other warps. Each may bring a value, which all can read
/// until their next barrier.
#[inline(always)]
pub fn meet_block(context: &mut LaneContext, site: Site, value: Option<u64>) -> Values<'static> {
    let LaneContext { lane, lanes, running, .. } = *context;
    let workers = &block_memory().workers;
    let arrivals = workers.arrivals(running.parity());
    // A lane may have panicked while it worked out the value.
    let whole = value.is_none() || arch::ballot(true) == u32::MAX;
    if let Some(value) = value {
        arrivals.set_value(lane / WARP, value);
    }
    arrivals.site(lane / WARP).set(if whole { site.id } else { END });
    arrivals.halt().set(1);
    barriers::step(lanes);
    let other = arrivals.site((lane % WARP).min(lanes / WARP - 1)).get();
    // The store after these loads keeps them here, where the vote hides their time.
    let values = arrivals.values();
    context.running = running.after_barrier();
    workers.running(lane).set(context.running);
    if arch::ballot(other == site.id) != u32::MAX {
        diverged_in_block(site.place, site.id);
    }
    arrivals.halt().set(0);
    values
}

/// Waits for the end of a step. Returns whether every lane is there and `in_time`. If not, all must
/// [`leave`].
#[inline(always)]
#[must_use]
pub fn end_step(memory: &BlockMemory, context: &mut LaneContext, in_time: bool) -> bool {
    let arrivals = memory.workers.arrivals(context.running.parity());
    arrivals.site(context.lane / WARP).set(END);
    // Choosing an address takes half as long as deciding whether to store.
    if in_time { &memory.workers.unread } else { arrivals.halt() }.set(1);
    barriers::step(context.lanes);
    context.running = context.running.after_barrier();
    arrivals.halt().get() == 0
}

/// Fails this lane's current command, with its handler's error.
#[cold]
#[inline(never)]
pub fn fail(fault: Fault) {
    let Fault { code, message, location } = fault;
    let incident = Incident::of(Cause::Returned, Some(location));
    #[cfg_attr(target_arch = "nvptx64", expect(clippy::useless_conversion))]
    record(Incident { code, message: message.into(), ..incident }, END);
}

/// Fails this lane's current command, which has no handler.
#[cold]
#[inline(never)]
pub fn reject() {
    record(Incident::of(Cause::UnknownOpcode, None), END);
}

/// Fails the current command of a lane that has panicked, and exits.
#[cold]
#[inline(never)]
pub fn panicked(place: Option<Place>, message: Message) -> ! {
    record(Incident { message, ..Incident::of(Cause::Panicked, place) }, END);
    drop_out()
}

#[cold]
#[inline(never)]
fn diverged_in_warp(place: Place, site: u32) -> ! {
    arch::unwind(place, move || {
        record(Incident::of(Cause::Diverged, Some(place)), site);
        drop_out()
    })
}

#[cold]
#[inline(never)]
fn diverged_in_block(place: Place, site: u32) -> ! {
    arch::unwind(place, move || {
        record(Incident::of(Cause::Diverged, Some(place)), site);
        leave()
    })
}

#[inline(never)]
fn record(incident: Incident, site: u32) {
    let memory = block_memory();
    let (queue, position) = memory.origin_of(memory.workers.running(lane()).get().at());
    memory.context().unfinished(queue).faults.record(position, incident, site);
    memory.workers.alarm.raise(FAULTED);
    memory.grid.note_fault();
}

/// Exits without the other lanes knowing yet. They finish the step, if they can, and follow.
#[inline(never)]
fn drop_out() -> ! {
    let (workers, lane) = (&block_memory().workers, lane());
    let arrivals = workers.arrivals(workers.running(lane).get().parity());
    arrivals.site(lane / WARP).set(END);
    arrivals.halt().set(1);
    let bit = 1 << (lane % WARP);
    if workers.exited(lane / WARP).raise(bit) | bit != u32::MAX {
        arch::exit();
    }
    // A barrier with a thread count waits for ever for a warp that is gone, so its last lane goes
    // to the next one.
    barriers::step(lanes());
    leave()
}

/// Exits after a barrier that has told every lane to.
#[cold]
#[inline(never)]
pub fn leave() -> ! {
    let memory = block_memory();
    memory.workers.alarm.raise(LEFT);
    memory.lead.progress.get().get().set_if(true, THROUGH);
    barriers::finished();
    // The lead ends every launch with this one.
    barriers::ordered();
    arch::exit()
}
