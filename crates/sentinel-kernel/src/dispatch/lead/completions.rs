//! What one queue has finished, and how much of that the host has been told.

use crate::arch::{self, PUBLISH_INTERVAL_NS, SharedCell};
use crate::block::{SharedBool, block_memory};
use crate::fault::Cause;
use crate::wire::{
    Control, GATE, HostWord, Incident, Link, MAX_QUEUES, Place, QueueEntry, Ring, Status,
};

/// The lead's account of its current queue.
#[repr(C)]
pub struct Completions {
    pub ring: SharedCell<Ring>,
    /// Every packet before this position has finished.
    pub done: SharedCell<u64>,
    /// How many of those the host has not been told of.
    unpublished: SharedCell<u32>,
    /// The low half of the time since which it may have been waiting to be.
    since: SharedCell<u32>,
    /// Whether memory was written that the host must see before it sees `done`.
    unreleased: SharedBool,
    pub traced: SharedBool,
}

impl Completions {
    /// Turns to a queue that has got to `position`.
    #[inline(always)]
    pub fn open(&self, queue: u32, entry: &QueueEntry, position: u64) {
        let QueueEntry { ring, status, trace } = *entry;
        let lead = &block_memory().lead;
        lead.queue.set(queue);
        lead.status.set(status);
        self.ring.set(ring);
        self.traced.set(trace.len != 0);
        self.done.set(position);
        self.note_published();
    }

    #[inline(always)]
    pub fn status(&self) -> &'static Status {
        block_memory().lead.status.get().get()
    }

    /// The word through which the host learns of completions.
    #[inline(always)]
    pub fn completed(&self) -> Link<HostWord> {
        Link::within(&self.status().progress.completed)
    }

    /// Notes that `packets` more have finished, which may have written memory.
    #[inline(always)]
    pub fn advance(&self, packets: u32, wrote: bool) {
        let (done, unpublished) = (self.done.get(), self.unpublished.get());
        self.done.set(done + u64::from(packets));
        self.unpublished.set(unpublished + packets);
        self.unreleased.raise_if(wrote && packets > 0);
    }

    /// Tells the host what has finished, with one release for all of it, or none if it can.
    #[inline(always)]
    pub fn publish(&self) {
        let (status, done, unreleased) = (self.status(), self.done.get(), self.unreleased.get());
        if self.unpublished.get() != 0 {
            if unreleased {
                arch::system_fence();
            }
            status.progress.completed.store(done);
            self.note_published();
            self.since.set(arch::now() as u32);
        }
    }

    #[inline(always)]
    pub fn note_published(&self) {
        self.unpublished.set(0);
        self.unreleased.set(false);
    }

    /// Says that commands are starting, so that [`is_due`](Self::is_due) does not
    /// count the time that the queue was idle.
    #[inline(always)]
    pub fn start_clock(&self) {
        if self.unpublished.get() == 0 {
            self.since.set(arch::now() as u32);
        }
    }

    /// Whether, with `more` packets finished, the host has waited long enough for news of some, or
    /// may soon run out of room.
    #[inline(always)]
    pub fn is_due(&self, more: u32) -> bool {
        let unpublished = self.unpublished.get() + more;
        let half_a_ring = 2 * unpublished >= self.ring.get().capacity() as u32;
        let waited = (arch::now() as u32).wrapping_sub(self.since.get());
        (unpublished != 0) & ((u64::from(waited) + 1 > PUBLISH_INTERVAL_NS) | half_a_ring)
    }

    /// Tells the host how long the latest batch took.
    #[inline(always)]
    pub fn note_timing(&self, nanoseconds: u64, packets: u32) {
        self.status().last_batch.store(nanoseconds << 16 | u64::from(packets));
    }

    /// Reports the faults of the commands from `start`, which is at `done`, to `end`.
    #[cold]
    #[inline(never)]
    pub fn collect_faults(&self, start: u32, end: u32) {
        let faults = &block_memory().context().unfinished(block_memory().lead.queue.get()).faults;
        for at in start..end {
            let position = self.done.get() + u64::from(at - start);
            if let Some((incident, other)) = faults.take(position) {
                report(
                    self.status(),
                    position,
                    block_memory().packets.control(at).opcode(),
                    &incident,
                    other,
                );
            }
        }
    }

    /// Finishes the wait packet at `done`, if what it waits for has reached `value`.
    #[inline(always)]
    pub fn pass(&self, control: Control, value: u64, queues: &[QueueEntry; MAX_QUEUES]) -> bool {
        if control.opcode() == GATE {
            if self.status().gate.acquire() < value {
                return false;
            }
        } else {
            let other = queues[control.opcode() as usize % MAX_QUEUES].status.get();
            if other.progress.completed() < value {
                return false;
            }
            if other.failed_before(value) {
                let incident = Incident::of(Cause::Dependency, None);
                report(self.status(), self.done.get(), control.opcode(), &incident, None);
            }
        }
        self.advance(1, true);
        true
    }
}

/// Counts a failure, and describes it if the host has acknowledged all before it.
#[cold]
#[inline(never)]
fn report(status: &Status, position: u64, opcode: u32, incident: &Incident, other: Option<Place>) {
    let errors = status.progress.errors.load();
    if status.acknowledged.acquire() == errors {
        let record = &status.failure;
        record.position.release(position);
        record.opcode.store(opcode.into());
        record.cause.store(incident.cause as u64);
        record.code.store(incident.code.into());
        record.line.store(incident.place.map_or(0, |place| place.line().into()));
        record.other_line.store(other.map_or(0, |place| place.line().into()));
        record.file.store(incident.place.map_or("", |place| place.file()));
        record.other_file.store(other.map_or("", |place| place.file()));
        record.message.store(incident.message.as_ref());
    }
    status.progress.errors.release(errors + 1);
    // A later result may say that it has succeeded, with no release.
    arch::system_fence();
}
