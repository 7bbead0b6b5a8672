//! What a bus keeps in device memory, so that its kernel can park and be launched again.

use super::grid::{GridState, Part, Unfinished};
use super::packet::Ring;
use super::sizes::MAX_QUEUES;
use super::status::{Signals, Span, Status};
use crate::arch::{self, DeviceWord, HostWord, Link, ProgressWord};

/// Everything that a launch is given by address. All but `settings` starts zeroed.
#[repr(C)]
pub struct Context {
    /// Written once, before the first launch.
    pub settings: Settings,
    /// An entry is written before the first launch that counts it.
    pub queues: [QueueEntry; MAX_QUEUES],
    /// Where each queue resumes.
    pub(crate) positions: [DeviceWord; MAX_QUEUES],
    /// How many launches have ended. They are counted here so that their parameters seldom change.
    pub(crate) ended: DeviceWord,
    /// Launches up to this number should park, since the next is running. It is read beside the host's wishes.
    pub(crate) relieved: HostWord,
    /// The blocks that have started in launches that relieve another.
    pub(crate) relief_blocks: DeviceWord,
    /// When the last launch should have parked.
    pub(crate) deadline: DeviceWord,
    /// One more than the queue whose grid command the last launch could not finish, or 0.
    pub(crate) starved: DeviceWord,
    /// How often the current launch has ended short of its goal. While that is not 0, it runs again.
    pub(crate) repeats: DeviceWord,
    pub(crate) grid: GridState,
    unfinished: [Unfinished; MAX_QUEUES],
}

impl Context {
    #[inline(always)]
    pub(crate) fn queue(&self, queue: u32) -> &QueueEntry {
        &self.queues[queue as usize % MAX_QUEUES]
    }

    #[inline(always)]
    pub(crate) fn unfinished(&self, queue: u32) -> &Unfinished {
        &self.unfinished[queue as usize % MAX_QUEUES]
    }

    /// `part` must be below the number of blocks.
    #[inline(always)]
    pub(crate) fn part(&self, queue: u32, part: u32) -> &Part {
        self.settings.parts.at(part as usize * MAX_QUEUES + queue as usize % MAX_QUEUES)
    }
}

/// The fixed settings of a bus.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Settings {
    /// The bus's words in pinned memory.
    pub signals: Link<Signals>,
    /// The table's state value.
    pub state: Link<u8>,
    /// One for each block.
    pub block_states: Link<BlockState>,
    /// For each block, one for each queue.
    pub parts: Link<Part>,
    /// Blocks in a launch.
    pub blocks: u64,
    /// Scratch memory in each block.
    pub scratch_bytes: u64,
    /// A launch parks after this long in any case.
    pub lifetime_ns: u64,
    /// A launch parks after this long without work.
    pub idle_ns: u64,
    /// How long the first block waits for the others before it starts without them.
    pub patience_ns: u64,
    /// The first pause between idle polls, or 0 to poll hot.
    pub backoff_first_ns: u64,
    /// The longest pause between idle polls.
    pub backoff_last_ns: u64,
}

/// One block's own part of device memory. It starts zeroed.
#[repr(C)]
pub struct BlockState {
    /// The place in the block's buffers before which the workers have finished.
    pub(crate) progress: ProgressWord,
}

/// Where one queue lives in pinned memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct QueueEntry {
    /// Its commands.
    pub ring: Ring,
    /// Its answers.
    pub status: Link<Status>,
    /// Its trace.
    pub trace: Trace,
}

/// A ring of spans, one for each of the latest positions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Trace {
    /// The first span.
    pub spans: Link<Span>,
    /// Their number: a power of two, or 0 when tracing is off.
    pub len: u64,
}

impl Trace {
    /// The span of the command at `position`, if tracing is on.
    #[inline(always)]
    pub fn span(&self, position: u64) -> Option<&Span> {
        (self.len != 0).then(|| self.spans.at((position & (self.len - 1)) as usize))
    }

    /// Records that the command at `position` ran from `started` until now, if tracing is on.
    #[inline(always)]
    pub(crate) fn record(&self, position: u64, started: u64) {
        if let Some(span) = self.span(position) {
            span.end.store(arch::now());
            span.start.store(started);
            span.after.store(position + 1);
        }
    }
}

/// The parameters of one launch, which cross the kernel ABI as separate integers.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Launch {
    /// The bus.
    pub context: Link<Context>,
    /// How many entries of [`Context::queues`] are in use.
    pub queues: u64,
    /// Not 0 if it was enqueued while the one before it was still running.
    pub renews: u64,
    /// If not 0, the number of the running launch that it starts beside, and takes over from.
    pub relieves: u64,
    /// If `goal` is not 0, the queue that it refers to.
    pub goal_queue: u64,
    /// If not 0, the launch parks exactly when that position has completed, whatever the time.
    pub goal: u64,
}

impl Launch {
    /// How many parameters the table's kernel has.
    pub const WORDS: usize = 6;

    /// Those parameters, in order.
    pub fn words(self) -> [u64; Self::WORDS] {
        let Self { context, queues, renews, relieves, goal_queue, goal } = self;
        [context.address(), queues, renews, relieves, goal_queue, goal]
    }
}

/// The kernel that follows a launch with a goal in the body of a graph's loop, and ends the loop once
/// the goal is reached. Its parameters are the context and the loop's condition.
pub const REPEATER: &str = "sentinel_repeater";
