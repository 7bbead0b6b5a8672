//! The fetchers, which read the host's memory for the lead, and the lead's side of that.
//!
//! A read over PCIe takes over a microsecond, and each further cache line adds to that. So an idle
//! bus polls a single packet, and a busy one has up to 256 in flight.

use super::block::{
    ANSWERED, BlockMemory, ORDERED, Quad, REQUESTED, Request, Task, handover_threads,
};
use crate::arch;
use crate::wire::{BATCH, Control, Launch, Ring, SERVICE_THREADS, WARP, WARP_BATCH};

/// The packets that one load by a whole warp covers.
pub const LOAD: u32 = WARP / 4;

/// In a fetch warp's answer, beside the flags of [`Control`]: the number of fresh packets.
const COUNT: u32 = 0xff;
/// In the first warp's answer to a poll: it has passed its packet straight to the workers.
const STARTED: u32 = 0x100;

impl Task {
    const GO_HOME: Self = Self(0);
    /// Poll one packet, as many times as the low bits say. Without this, they are packets to read.
    const POLL: u32 = 1 << 16;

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
}

/// What a poll found.
pub struct Polled {
    /// The flags of the next packet, if it is there.
    pub packet: Option<Control>,
    /// The packet is a whole, ordinary command, and the workers are running the current order.
    pub started: bool,
    /// The host wants this launch to park.
    pub retired: bool,
    /// This block's queues that have a packet, a bit for each. The polled queue's means nothing.
    pub waiting: u32,
}

/// The lead's end. Each request must be collected before the next.
#[derive(Clone, Copy)]
pub struct Fetchers;

impl Fetchers {
    #[inline(always)]
    fn send(self, ring: Ring, position: u64, at: u32, task: Task) {
        arch::block_memory().request.set(Request {
            ring,
            position,
            at,
            task,
        });
        arch::barrier_arrive::<REQUESTED>(SERVICE_THREADS);
    }

    #[inline(always)]
    fn answers(self) -> [u32; 4] {
        self.wait();
        let [a, b, c, d] = &arch::block_memory().answers;
        [a.get(), b.get(), c.get(), d.get()]
    }

    /// Polls for the packet at `position` up to `rounds` times, into place 0.
    #[inline(always)]
    pub fn poll(self, ring: Ring, position: u64, rounds: u32) -> Polled {
        self.send(ring, position, 0, Task(Task::POLL | rounds));
        let [found, retired, waiting, _] = self.answers();
        Polled {
            packet: (found & COUNT != 0).then_some(Control(found)),
            started: found & STARTED != 0,
            retired: retired != 0,
            waiting,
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
        while end > start && arch::block_memory().control(end - 1).has(Control::MORE) {
            end -= 1;
        }
        arch::block_memory().place(end).mark();
        Batch {
            start,
            end,
            flags: Control(flags),
        }
    }

    /// Waits for the packets that were requested, whatever their tags.
    #[inline(always)]
    pub fn wait(self) {
        arch::barrier_sync::<ANSWERED>(SERVICE_THREADS);
    }

    #[inline(always)]
    pub fn dismiss(self) {
        arch::block_memory().request.set(Request {
            task: Task::GO_HOME,
            ..arch::block_memory().request.get()
        });
        arch::barrier_arrive::<REQUESTED>(SERVICE_THREADS);
    }
}

/// Answers the lead's requests until told to go home.
#[inline(always)]
pub fn serve(launch: Launch, warp: u32) {
    let (memory, lane) = (arch::block_memory(), arch::thread_index() % WARP);
    let signals = launch.context.get().settings.signals.get();
    loop {
        arch::barrier_sync::<REQUESTED>(SERVICE_THREADS);
        let request = memory.request.get();
        let answer = match warp {
            _ if request.task == Task::GO_HOME => return,
            _ if request.task.0 & Task::POLL == 0 => read(memory, request, warp, lane),
            0 => poll(memory, request, lane),
            1 => arch::ballot(lane == 0 && signals.retire.load() >= launch.number),
            2 => waiting_queues(memory, launch, lane),
            _ => 0,
        };
        if lane == 0 {
            memory.answers[warp as usize % 4].set(answer);
        }
        arch::barrier_arrive::<ANSWERED>(SERVICE_THREADS);
    }
}

/// Polls one packet, a unit to a lane, and starts the workers on it if it needs nothing more.
#[inline(always)]
fn poll(memory: &BlockMemory, request: Request, lane: u32) -> u32 {
    const UNITS: u32 = 0b1111;
    const FLAGS: u32 = Control::SPECIAL | Control::MORE;
    let Request { ring, position, .. } = request;
    let (source, lap) = (
        &ring.slot(position).units[lane as usize % 4],
        ring.lap(position),
    );
    let (mut unit, mut rounds) = ([!lap; 4], request.task.amount());
    loop {
        // The acquire also drops this SM's L1, which is stale for what the host has written.
        source.acquire_if(lane < 4, &mut unit);
        if lane < 4 {
            memory.first.0[lane as usize].set(Quad(unit));
            memory.place(0).0[lane as usize].set(Quad(unit));
        }
        let ordinary = arch::ballot(unit[3] & (Control::LAP | FLAGS) == lap) == UNITS;
        let fresh = arch::ballot(unit[3] & Control::LAP == lap) == UNITS;
        if ordinary {
            arch::barrier_arrive::<ORDERED>(handover_threads());
        }
        rounds -= 1;
        if fresh | (rounds == 0) {
            let started = if ordinary { STARTED } else { 0 };
            return u32::from(fresh) | started | unit[3] & (FLAGS | Control::TOUCHES);
        }
        arch::relax();
    }
}

/// Which of this block's queues have a packet, if it has more than one.
#[inline(always)]
fn waiting_queues(memory: &BlockMemory, launch: Launch, lane: u32) -> u32 {
    let queues = memory.lead.queues.get();
    arch::ballot(
        !queues.is_power_of_two() && queues >> lane & 1 != 0 && {
            let queue = lane as usize % 32;
            let ring = launch.context.get().queues[queue].ring;
            let position = memory.lead.positions[queue].get();
            ring.is_fresh(position, ring.slot(position).units[0].load())
        },
    )
}

/// Reads this warp's part of a request, and counts the fresh packets at its start.
#[inline(always)]
fn read(memory: &BlockMemory, request: Request, warp: u32, lane: u32) -> u32 {
    const LOADS: usize = (WARP_BATCH / LOAD) as usize;
    let (ring, wanted, unit) = (request.ring, request.task.amount(), lane as usize % 4);
    if warp * WARP_BATCH >= wanted {
        return 0;
    }
    let first = warp * WARP_BATCH + lane / 4;
    let packet = |load: usize| first + load as u32 * LOAD;
    let position = |load: usize| request.position + u64::from(packet(load));
    let mut units = [[0; 4]; LOADS];
    for (load, words) in units.iter_mut().enumerate() {
        ring.slot(position(load)).units[unit].load_if(packet(load) < wanted, words);
    }
    // Left to itself, `ptxas` saves registers by waiting for some loads before it starts the rest.
    arch::warp_sync();
    let (mut stale, mut flags) = (0u32, 0);
    for (load, &words) in units.iter().enumerate() {
        let fresh = (packet(load) < wanted) & ring.is_fresh(position(load), words);
        if packet(load) < wanted {
            memory.place(request.at + packet(load)).0[unit].set(Quad(words));
        }
        flags |= if fresh { words[3] } else { 0 };
        stale |= u32::from(!fresh) << load;
    }
    let any = |flag: u32| {
        if arch::ballot(flags & flag != 0) != 0 {
            flag
        } else {
            0
        }
    };
    let flags = any(Control::SPECIAL) | any(Control::TOUCHES);
    if arch::ballot(stale != 0) == 0 {
        return WARP_BATCH | flags;
    }
    let mut load = 0;
    loop {
        match arch::ballot(stale >> load & 1 != 0) {
            0 => load += 1,
            lanes => return (load * LOAD + lanes.trailing_zeros() / 4) | flags,
        }
    }
}
