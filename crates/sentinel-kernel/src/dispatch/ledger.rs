//! What one queue has finished, and how much of that the host has been told.

use crate::Fault;
use crate::arch::{self, PUBLISH_INTERVAL_NS};
use crate::wire::{Cause, Control, GATE, MAX_QUEUES, QueueEntry, Ring, Status};

/// The lead's account of its current queue.
pub struct Ledger {
    pub queue: usize,
    pub ring: Ring,
    status: &'static Status,
    /// Every packet before this position has finished.
    pub done: u64,
    published: u64,
    published_at: u64,
    /// Whether memory was written that the host must see before it sees `done`.
    unreleased: bool,
    /// The nanoseconds that the last batch took, and its packets.
    pub timing: [u32; 2],
}

impl Ledger {
    #[inline(always)]
    pub fn new(queue: usize, entry: &QueueEntry, position: u64) -> Self {
        Self {
            queue,
            ring: entry.ring,
            status: entry.status.get(),
            done: position,
            published: position,
            published_at: 0,
            unreleased: false,
            timing: [0; 2],
        }
    }

    /// Notes that `packets` more have finished, which may have written memory.
    #[inline(always)]
    pub fn advance(&mut self, packets: u32, wrote: bool) {
        self.done += u64::from(packets);
        self.unreleased |= wrote && packets > 0;
    }

    /// Tells the host what has finished, with one release for all of it, or none if it can.
    #[inline(always)]
    pub fn publish(&mut self) {
        if self.published == self.done {
            return;
        }
        if self.unreleased {
            arch::release_fence();
        }
        let [nanoseconds, packets] = self.timing;
        self.status.progress.latest.store([
            self.done as u32,
            (self.done >> 32) as u32,
            nanoseconds,
            packets,
        ]);
        (self.published, self.published_at, self.unreleased) = (self.done, arch::now(), false);
    }

    /// Publishes, unless it did so a moment ago.
    #[inline(always)]
    pub fn publish_if_due(&mut self) {
        if arch::now() >= self.published_at + PUBLISH_INTERVAL_NS {
            self.publish();
        }
    }

    /// Counts a failure of the command at `position`, which is not yet published.
    #[inline(always)]
    pub fn fail(&mut self, position: u64, opcode: u32, fault: &Fault) {
        report(self.status, position, opcode, fault);
        self.unreleased = true;
    }

    /// Finishes the wait packet at `done`, if what it waits for has reached `value`.
    #[inline(always)]
    pub fn pass(
        &mut self,
        control: Control,
        value: u64,
        queues: &[QueueEntry; MAX_QUEUES],
    ) -> bool {
        if control.opcode() == GATE {
            if self.status.gate.acquire() < value {
                return false;
            }
        } else {
            let other = queues[control.opcode() as usize % MAX_QUEUES].status.get();
            if other.progress.completed() < value {
                return false;
            }
            if other.failed_before(value) {
                self.fail(
                    self.done,
                    control.opcode(),
                    &Fault::of(Cause::Dependency, None),
                );
            }
        }
        self.advance(1, true);
        true
    }
}

/// Counts a failure, and describes it if the host has acknowledged all before it.
#[cold]
#[inline(never)]
fn report(status: &Status, position: u64, opcode: u32, fault: &Fault) {
    let errors = status.progress.errors.load();
    if status.acknowledged.acquire() == errors {
        let record = &status.failure;
        record.position.release(position);
        record.opcode.store(opcode.into());
        record.cause.store(fault.cause as u64);
        record.code.store(fault.code.into());
        record
            .line
            .store(fault.location.map_or(0, |place| place.line().into()));
        record
            .file
            .store(fault.location.map_or("", |place| place.file()));
        record.message.store(fault.message);
    }
    status.progress.errors.release(errors + 1);
}
