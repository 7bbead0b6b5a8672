//! What every thread can see of one queue.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use crossbeam_utils::CachePadded;
use sentinel_kernel::internal::HandlerInfo;
use sentinel_kernel::wire::{
    Cause, GROUP, Link, QueueEntry, Ring, Slot, Span, Status, Text, Trace,
};

use super::fence_counter::FenceCounter;
use super::placement::{RingPlacement, allocate_slots};
use super::reply_cells::ReplyCells;
use super::result_lines::ResultLines;
use super::trace_log::TraceLog;
use crate::backend::Mapped;
use crate::config::Config;
use crate::error::{Error, Failure, Result};
use crate::heap::{Heap, Permanent};
use crate::limits::MAX_REPLIES;
use crate::memory::Memory;
use crate::os::{direct_store, lock};

/// An arena grows with its ring up to 16 MiB.
const MAX_ARENA_LINES: usize = 1 << 18;

/// A table's handlers, indexed by opcode.
pub type Handlers = Arc<[Option<HandlerInfo>]>;

/// One queue's ring and status. It outlives each [`Queue`](crate::Queue) that is given it.
pub struct QueueState {
    pub index: usize,
    /// At the host's address.
    pub ring: Ring,
    pub placement: RingPlacement,
    pub status: Permanent<Status>,
    /// The position after the last packet submitted.
    pub head: CachePadded<AtomicU64>,
    /// Marks the packets that do not end a command: waits, and all but the last of a large one.
    pub overhead: FenceCounter,
    pub replies: ReplyCells,
    /// The arena for commands' slices, which follows the ring in its memory, and its size.
    pub slices: Mapped,
    pub slice_lines: usize,
    pub results: ResultLines,
    pub trace: TraceLog,
    /// The waits for streams that have been submitted.
    #[cfg(feature = "cuda")]
    pub gates: AtomicU64,
    /// The positions from each acknowledged failure to its acknowledgement, oldest first.
    spoiled: Mutex<VecDeque<Range<u64>>>,
    /// Where the newest of those ends, so that later commands need not take the lock.
    spoiled_until: AtomicU64,
    /// Whether a `Queue` has it.
    pub taken: AtomicBool,
    handlers: Handlers,
}

impl QueueState {
    /// Makes a queue that is taken, and the entry that describes it to the kernel.
    #[allow(unsafe_code)]
    pub fn new(
        heap: &Heap,
        config: &Config,
        index: usize,
        handlers: Handlers,
    ) -> Result<(Self, QueueEntry)> {
        let spans = if config.trace == 0 { 0 } else { config.trace.next_power_of_two() };
        let arena_lines =
            |is_used: fn(&HandlerInfo) -> bool| match handlers.iter().flatten().any(is_used) {
                true => config.capacity.min(MAX_ARENA_LINES),
                false => 0,
            };
        let slice_lines = arena_lines(|handler| handler.has_slices);
        let result_lines = 2 * arena_lines(|handler| handler.has_result);
        let (slots, placement) = allocate_slots(heap, config, config.capacity + slice_lines)?;
        let ring_bytes = (config.capacity * size_of::<Slot>()) as u64;
        let on_device = placement.memory == Memory::Device;
        // SAFETY: each type is made of atomic words, and each link is to permanent memory of the stated length.
        unsafe {
            let ring = |at| {
                Ring::new(Link::new(at), config.capacity as u32).in_device_memory_if(on_device)
            };
            let spans = heap.permanent::<Span>(spans)?;
            let status = heap.permanent::<Status>(1)?.into_first();
            let entry = QueueEntry {
                ring: ring(slots.device),
                status: Link::new(status.address()),
                trace: Trace { spans: Link::new(spans.address()), len: spans.len() as u64 },
            };
            let queue = Self {
                index,
                ring: ring(slots.host),
                placement,
                status,
                head: Default::default(),
                overhead: FenceCounter::new(config.capacity),
                replies: ReplyCells::new(heap.permanent(MAX_REPLIES)?),
                slices: Mapped { host: slots.host + ring_bytes, device: slots.device + ring_bytes },
                slice_lines,
                results: ResultLines::new(heap.permanent(result_lines)?),
                trace: TraceLog::new(spans),
                #[cfg(feature = "cuda")]
                gates: Default::default(),
                spoiled: Mutex::default(),
                spoiled_until: 0.into(),
                taken: AtomicBool::new(true),
                handlers,
            };
            Ok((queue, entry))
        }
    }

    #[inline]
    pub fn handler(&self, opcode: u32) -> Option<&HandlerInfo> {
        self.handlers.get(opcode as usize)?.as_ref()
    }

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
        let mut spoiled = lock(&self.spoiled);
        if spoiled.len() == REMEMBERED {
            spoiled[1].start = spoiled[0].start;
            spoiled.pop_front();
        }
        spoiled.push_back(position..self.head());
        self.spoiled_until.store(self.head(), Release);
        self.replies.spoil_after(position);
        self.status.acknowledged.release(self.status.progress.errors.acquire());
        // A later command that fails must find this.
        direct_store::fence();
    }

    /// Whether the command that ends at `end` came at or after a failure that was then acknowledged.
    #[inline]
    pub fn is_spoiled(&self, end: u64) -> bool {
        (1..=self.spoiled_until.load(Acquire)).contains(&end)
            && lock(&self.spoiled).iter().any(|range| range.start < end && end <= range.end)
    }

    /// Fails if a command before `position`, which has completed, did.
    #[inline(always)]
    pub fn outcome(&self, position: u64) -> Result<()> {
        if self.status.failed_before(position) {
            Err(Error::Failed(Box::new(self.failure())))
        } else {
            Ok(())
        }
    }

    /// The first failure that has not been acknowledged.
    #[cold]
    fn failure(&self) -> Failure {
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
        let handler = self.handler(opcode).filter(|_| cause != Cause::Dependency);
        Failure {
            queue: self.index,
            command: record.position.load(),
            handler: handler.map_or("", |handler| handler.name),
            opcode,
            cause,
            message: match record.other_line.load() {
                0 => text(&record.message),
                line => format!("others waited at {}:{line}", text(&record.other_file)),
            },
            code: record.code.load() as u32,
            file: text(&record.file),
            line: record.line.load() as u32,
            count: errors.saturating_sub(self.status.acknowledged.load()),
        }
    }
}
