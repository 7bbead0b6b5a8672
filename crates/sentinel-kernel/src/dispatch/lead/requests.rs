//! How the lead has the fetchers read a ring. Each request must be collected before the next.

use crate::block::answer::{COUNT, STARTED};
use crate::block::{Request, Task, barriers, block_memory};
use crate::wire::{BATCH, Control, GROUP, Ring, WARP_BATCH};

/// In a batch's flags: every packet that was asked for was there.
const FULL: u32 = 0x400;

/// Whole commands that have arrived in a buffer.
#[derive(Clone, Copy)]
pub struct Batch {
    pub start: u32,
    pub end: u32,
    /// Has at least the [`Control::SPECIAL`] and [`Control::TOUCHES`] flags of its commands.
    pub flags: Control,
}

impl Batch {
    #[inline(always)]
    pub fn packets(self) -> u32 {
        self.end - self.start
    }

    /// Whether a poller has given it to the workers already.
    #[inline(always)]
    pub fn is_started(self) -> bool {
        self.flags.has(STARTED)
    }

    /// Whether it is as long as it could be, so that more packets probably follow.
    #[inline(always)]
    pub fn is_full(self) -> bool {
        self.flags.has(FULL)
    }
}

#[inline(always)]
fn send(ring: Ring, position: u64, at: u32, task: Task) {
    block_memory().lead.request.set(Request { ring, position, at, task });
    barriers::requested();
}

#[inline(always)]
fn answers() -> [u32; 4] {
    wait();
    let [a, b, c, d] = &block_memory().fetchers.answers;
    [a.get(), b.get(), c.get(), d.get()]
}

/// Polls up to `rounds` times for the packet at `position`, or for a `group` of more than one, into the
/// first buffer. The batch is empty if its first command is larger than that.
#[inline(always)]
pub fn poll(ring: Ring, position: u64, rounds: u32, group: u32) -> Option<Batch> {
    block_memory().fetchers.found.set(0);
    send(ring, position, 0, Task::poll(rounds, group));
    let [a, b, c, _] = answers();
    let memory = block_memory();
    let more = memory.fetchers.survey.get().waiting >> memory.lead.queue.get() & 1 != 0;
    match a | b | c {
        0 => None,
        answer if group > 1 => {
            // Anything but the usual group is a part of one, or of something longer.
            let (count, odd) = (answer & COUNT, answer & COUNT != group);
            Some(batch(0, count, answer | if odd { FULL } else { 0 }, GROUP))
        }
        answer => Some(Batch {
            start: 0,
            end: (answer & Control::MORE == 0).into(),
            flags: Control(answer | if more { FULL } else { 0 }),
        }),
    }
}

/// Starts to read up to `packets` from `position` on, into the buffers from `at` on.
#[inline(always)]
pub fn request(ring: Ring, position: u64, at: u32, packets: u32) {
    send(ring, position, at, Task::read(packets.clamp(1, BATCH)));
}

/// Waits for the packets that were requested into `start`.
#[inline(always)]
pub fn collect(start: u32) -> Batch {
    let (mut end, mut flags, mut unbroken) = (start, 0, true);
    for &answer in &answers() {
        let answer = if unbroken { answer } else { 0 };
        (end, flags) = (end + (answer & COUNT), flags | answer);
        unbroken = answer & COUNT == WARP_BATCH;
    }
    batch(start, end, flags, block_memory().lead.request.get().task.amount())
}

/// Cuts fresh packets down to whole commands, and marks their end.
#[inline(always)]
fn batch(start: u32, mut end: u32, flags: u32, wanted: u32) -> Batch {
    let flags = Control(flags | if end - start == wanted { FULL } else { 0 });
    while end > start && block_memory().packets.control(end - 1).has(Control::MORE) {
        end -= 1;
    }
    block_memory().packets.at(end).mark();
    Batch { start, end, flags }
}

/// Waits for the packets that were requested, whatever their tags.
#[inline(always)]
pub fn wait() {
    barriers::answered();
}

#[inline(always)]
pub fn dismiss() {
    block_memory()
        .lead
        .request
        .set(Request { task: Task::GO_HOME, ..block_memory().lead.request.get() });
    barriers::requested();
}
