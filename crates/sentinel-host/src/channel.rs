//! What every thread can see of one queue.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crossbeam_utils::CachePadded;
use sentinel_kernel::internal::HandlerInfo;
use sentinel_kernel::wire::{Cause, GROUP, Ring, Status, Text};

use crate::Failure;
use crate::reply::Replies;
use crate::shared::{Permanent, lock};
use crate::tally::Tally;
use crate::trace::TraceLog;

/// One queue's ring and status. It outlives each [`Queue`](crate::Queue) that is given it.
pub struct Channel {
    pub index: usize,
    pub ring: Ring,
    pub status: Permanent<Status>,
    /// The position after the last packet submitted.
    pub head: CachePadded<AtomicU64>,
    /// Marks the packets that do not end a command: waits, and all but the last of a large one.
    pub overhead: Tally,
    pub replies: Replies,
    pub trace: TraceLog,
    /// The waits for streams that have been submitted.
    #[cfg(feature = "cuda")]
    pub gates: AtomicU64,
    /// The positions from each acknowledged failure to its acknowledgement, oldest first.
    pub forgiven: Mutex<VecDeque<Range<u64>>>,
    /// Where the newest of those ends, so that later commands need not take the lock.
    pub forgiven_until: AtomicU64,
    /// Whether a `Queue` has it.
    pub taken: AtomicBool,
}

impl Channel {
    #[inline]
    pub fn head(&self) -> u64 {
        self.head.load(Acquire)
    }

    #[inline]
    pub fn completed(&self) -> u64 {
        self.status.progress.completed()
    }

    /// Whether no queue has it.
    pub fn is_dropped(&self) -> bool {
        !self.taken.load(Acquire)
    }

    /// Tells the kernel how many packets this wait for `position` is for, and returns that.
    #[inline]
    pub fn note_wait(&self, position: u64) -> u64 {
        let pending = position.saturating_sub(self.completed());
        let (hint, group) = (&self.status.group, pending.min(GROUP.into()));
        if pending > 0 && hint.load() != group {
            hint.store(group);
        }
        pending
    }

    /// The commands that have completed, and those that have been submitted and have not.
    pub fn commands(&self) -> (u64, u64) {
        let (completed, overhead) = self.overhead.reached(|| self.completed());
        let submitted = self.head().saturating_sub(self.overhead.marks());
        (completed - overhead, submitted.saturating_sub(completed - overhead))
    }

    /// Clears the failures so far, the first at `position`. Nothing may be pending.
    pub fn acknowledge(&self, position: u64) {
        /// Beyond this, the oldest ranges are merged, which can only condemn more.
        const REMEMBERED: usize = 1024;
        let mut forgiven = lock(&self.forgiven);
        if forgiven.len() == REMEMBERED {
            forgiven[1].start = forgiven[0].start;
            forgiven.pop_front();
        }
        forgiven.push_back(position..self.head());
        self.forgiven_until.store(self.head(), Release);
        self.replies.spoil_after(position);
        self.status.acknowledged.release(self.status.progress.errors.acquire());
    }

    /// Whether the command that ends at `end` came at or after a failure that was then acknowledged.
    #[inline]
    pub fn was_forgiven(&self, end: u64) -> bool {
        (1..=self.forgiven_until.load(Acquire)).contains(&end)
            && lock(&self.forgiven).iter().any(|range| range.start < end && end <= range.end)
    }

    /// The first failure that has not been acknowledged.
    #[cold]
    pub fn failure(&self, handlers: &[Option<HandlerInfo>]) -> Failure {
        const CAUSES: [Cause; 4] =
            [Cause::Panicked, Cause::Diverged, Cause::UnknownOpcode, Cause::Dependency];
        let (record, errors) = (&self.status.failure, self.status.progress.errors.acquire());
        let text =
            |text: &Text| String::from_utf8_lossy(&text.bytes().collect::<Vec<_>>()).into_owned();
        let cause = CAUSES
            .into_iter()
            .find(|&cause| cause as u64 == record.cause.load())
            .unwrap_or(Cause::Returned);
        let opcode = record.opcode.load() as u32;
        let handler =
            handlers.get(opcode as usize).copied().flatten().filter(|_| cause != Cause::Dependency);
        Failure {
            queue: self.index,
            command: record.position.load(),
            handler: handler.map_or("", |handler| handler.name),
            opcode,
            cause,
            message: text(&record.message),
            code: record.code.load() as u32,
            file: text(&record.file),
            line: record.line.load() as u32,
            count: errors.saturating_sub(self.status.acknowledged.load()),
        }
    }
}
