//! The fetchers, which read the host's memory for the lead, and the lead's side of that.
//!
//! A read over PCIe takes over a microsecond, and each further cache line adds to that. So an idle
//! bus polls as few packets as it expects, and a busy one has a whole batch in flight.

use super::barriers;
use super::block::{BlockMemory, Quad, Request, Task};
use super::poll::{self, STARTED, Survey};
use crate::arch;
use crate::wire::{BATCH, Control, FETCH_WARPS, GROUP, Launch, Ring, WARP, WARP_BATCH};

/// The packets that one load by a whole warp covers.
const LOAD: u32 = WARP / 4;
const GROUP_LOADS: usize = (GROUP / LOAD) as usize;
const BATCH_LOADS: usize = (WARP_BATCH / LOAD) as usize;

/// In a fetch warp's answer, beside the flags of [`Control`]: the number of fresh packets.
const COUNT: u32 = 0xff;
/// In a batch's flags: every packet that was asked for was there.
const FULL: u32 = 0x400;

impl Task {
    const GO_HOME: Self = Self(0);
    /// Poll as many times as the low bits say. Without this, they are packets to read.
    const POLL: u32 = 1 << 16;
    /// With that, the bits from here up are the packets to poll for.
    const GROUP_SHIFT: u32 = 17;

    fn amount(self) -> u32 {
        self.0 & (Self::POLL - 1)
    }
}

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

/// The lead's end. Each request must be collected before the next.
#[derive(Clone, Copy)]
pub struct Fetchers;

impl Fetchers {
    #[inline(always)]
    fn send(self, ring: Ring, position: u64, at: u32, task: Task) {
        arch::block_memory().request.set(Request { ring, position, at, task });
        barriers::requested();
    }

    #[inline(always)]
    fn answers(self) -> [u32; 4] {
        self.wait();
        let [a, b, c, d] = &arch::block_memory().answers;
        [a.get(), b.get(), c.get(), d.get()]
    }

    /// Polls up to `rounds` times for the packet at `position`, or for a `group` of more than one, into the
    /// first buffer. The batch is empty if its first command is larger than that.
    #[inline(always)]
    pub fn poll(self, ring: Ring, position: u64, rounds: u32, group: u32) -> Option<Batch> {
        arch::block_memory().found.set(0);
        self.send(ring, position, 0, Task(group << Task::GROUP_SHIFT | Task::POLL | rounds));
        let [a, b, c, _] = self.answers();
        let memory = arch::block_memory();
        let more = memory.survey.get().waiting >> memory.lead.ledger.queue.get() & 1 != 0;
        match a | b | c {
            0 => None,
            answer if group > 1 => {
                // Anything but the usual group is a part of one, or of something longer.
                let (count, odd) = (answer & COUNT, answer & COUNT != group);
                Some(Self::batch(0, count, answer | if odd { FULL } else { 0 }, GROUP))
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
    pub fn request(self, ring: Ring, position: u64, at: u32, packets: u32) {
        self.send(ring, position, at, Task(packets.clamp(1, BATCH)));
    }

    /// Waits for the packets that were requested into `start`.
    #[inline(always)]
    pub fn collect(self, start: u32) -> Batch {
        let (mut end, mut flags, mut unbroken) = (start, 0, true);
        for &answer in &self.answers() {
            let answer = if unbroken { answer } else { 0 };
            (end, flags) = (end + (answer & COUNT), flags | answer);
            unbroken = answer & COUNT == WARP_BATCH;
        }
        Self::batch(start, end, flags, arch::block_memory().request.get().task.amount())
    }

    /// Cuts fresh packets down to whole commands, and marks their end.
    #[inline(always)]
    fn batch(start: u32, mut end: u32, flags: u32, wanted: u32) -> Batch {
        let flags = Control(flags | if end - start == wanted { FULL } else { 0 });
        while end > start && arch::block_memory().control(end - 1).has(Control::MORE) {
            end -= 1;
        }
        arch::block_memory().place(end).mark();
        Batch { start, end, flags }
    }

    /// Waits for the packets that were requested, whatever their tags.
    #[inline(always)]
    pub fn wait(self) {
        barriers::answered();
    }

    #[inline(always)]
    pub fn dismiss(self) {
        arch::block_memory()
            .request
            .set(Request { task: Task::GO_HOME, ..arch::block_memory().request.get() });
        barriers::requested();
    }
}

/// Answers the lead's requests until told to go home.
#[inline(always)]
pub fn serve(launch: Launch, warp: u32) {
    let (memory, lane) = (arch::block_memory(), arch::thread_index() % WARP);
    loop {
        barriers::requested();
        let request = memory.request.get();
        let (task, amount, group) =
            (request.task.0, request.task.amount(), request.task.0 >> Task::GROUP_SHIFT);
        let answer = if request.task == Task::GO_HOME {
            return;
        } else if task & Task::POLL != 0 && warp == FETCH_WARPS - 1 {
            Survey::take(memory, launch, request, lane);
            0
        } else if task & Task::POLL != 0 && group <= 1 {
            poll::packet(memory, request, amount, warp, lane)
        } else if task & Task::POLL != 0 {
            if warp == 0 { poll_group(memory, request, amount, group, lane) } else { 0 }
        } else if amount == BATCH {
            // The same call, but the compiler drops its conditions, which cost a twentieth of a wave.
            read::<BATCH_LOADS>(memory, request, BATCH, warp, lane)
        } else {
            read::<BATCH_LOADS>(memory, request, amount, warp, lane)
        };
        if lane == 0 {
            memory.answers[warp as usize % 4].set(answer);
        }
        barriers::answered();
    }
}

/// Polls up to `rounds` times for a `group` of packets and the one after it.
#[inline(always)]
fn poll_group(memory: &BlockMemory, request: Request, rounds: u32, group: u32, lane: u32) -> u32 {
    for _ in 0..rounds {
        let answer = read::<GROUP_LOADS>(memory, request, GROUP.min(group + 1), 0, lane);
        if answer & COUNT != 0 {
            return answer;
        }
        if poll::is_called_away(memory, lane) {
            break;
        }
        arch::relax();
    }
    0
}

/// Reads this warp's part of the first `wanted` packets, and counts the fresh ones at its start.
#[inline(always)]
fn read<const LOADS: usize>(
    memory: &BlockMemory,
    request: Request,
    wanted: u32,
    warp: u32,
    lane: u32,
) -> u32 {
    let (ring, unit) = (request.ring, lane as usize % 4);
    if warp * WARP_BATCH >= wanted {
        return 0;
    }
    let first = warp * WARP_BATCH + lane / 4;
    let packet = |load: usize| first + load as u32 * LOAD;
    let is_wanted = |load: usize| wanted == BATCH || packet(load) < wanted;
    let position = |load: usize| request.position + u64::from(packet(load));
    let mut units = [[0; 4]; LOADS];
    for (load, words) in units.iter_mut().enumerate() {
        ring.slot(position(load)).units[unit].load_if(is_wanted(load), words);
    }
    // Left to itself, `ptxas` waits for some loads before it starts the rest, which doubles the time.
    // So every use depends on the last load, through a zero that it cannot know.
    let after_all = units[LOADS - 1][3] & request.at >> 16;
    arch::warp_sync();
    let (mut stale, mut flags) = (0u32, 0);
    for (load, &words) in units.iter().enumerate() {
        let fresh =
            is_wanted(load) & ring.is_fresh(position(load), [0, 0, 0, words[3] | after_all]);
        if is_wanted(load) {
            memory.place(request.at + after_all + packet(load)).0[unit].set(Quad(words));
        }
        flags |= if fresh { words[3] } else { 0 };
        stale |= u32::from(!fresh) << load;
    }
    let any = |flag: u32| {
        if arch::ballot(flags & flag != 0) != 0 { flag } else { 0 }
    };
    let flags = any(Control::SPECIAL) | any(Control::TOUCHES);
    if arch::ballot(stale != 0) == 0 {
        return (LOADS as u32 * LOAD) | flags;
    }
    let mut load = 0;
    loop {
        match arch::ballot(stale >> load & 1 != 0) {
            0 => load += 1,
            lanes => return (load * LOAD + lanes.trailing_zeros() / 4) | flags,
        }
    }
}
