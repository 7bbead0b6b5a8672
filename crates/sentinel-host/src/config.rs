//! The settings of a bus.

use std::time::Duration;

use sentinel_kernel::internal::HandlerInfo;
use sentinel_kernel::wire::{MAX_LANES, WARP};

use crate::backend::{Backend, DeviceInfo, Shape};
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::os::Scheduling;

/// The most packets in a ring, and the most commands in a trace.
const MAX_CAPACITY: usize = 1 << 22;
const STACK_BYTES: std::ops::RangeInclusive<usize> = 256..=256 << 10;
/// Below this, the kernel would spend its life being launched.
const SHORTEST_LIMIT: Duration = Duration::from_micros(100);
/// A GPU cannot sleep for longer at once.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// How to open a bus. Start from `Config::default()`.
#[derive(Clone, Debug)]
pub struct Config {
    /// Where handlers run: by default the GPU, or the CPU in a build without the `cuda` feature.
    pub backend: Backend,
    /// The GPU's number. Default 0.
    pub device: u32,
    /// Packets in each queue's ring: a power of two from 2 to 4,194,304. Default 4096.
    pub capacity: usize,
    /// Where the rings lie. By default in device memory if the machine can write there, and else in
    /// pinned memory; [`Queue::ring`](crate::Queue::ring) says which, and why. The CPU backend ignores it.
    ///
    /// A ring in device memory shortens a round trip, but a command with a [`foreign`](crate::foreign)
    /// handle then costs the host about 150 ns. For streams of those, choose pinned memory.
    pub ring: Option<Memory>,
    /// Lanes in each block: a multiple of 32 up to [`MAX_LANES`]. Default 256.
    pub lanes: u32,
    /// Blocks, each of which takes an SM: up to [`DeviceInfo::max_blocks`]. Default 1.
    ///
    /// Grid commands spread over all of them, and queues are dealt out among them.
    pub blocks: u32,
    /// Scratch memory in each block: up to [`DeviceInfo::max_scratch_bytes`]. Default 16 KiB.
    pub scratch_bytes: usize,
    /// The stack for a lane's calls on a GPU, if the table's handlers recur or call by pointer: from
    /// 256 bytes to 256 KiB. By default 24 KiB for recursion, and 2 KiB for pointers alone.
    ///
    /// CUDA reserves it for every thread that the GPU can hold, so each KiB takes 264 MiB of an H100.
    pub stack_bytes: Option<usize>,
    /// Keep to the patterns of PTX's memory model even on Hopper with an x86-64 host, where the
    /// dispatcher otherwise takes two shortcuts. Default false.
    pub strict_ordering: bool,
    /// When the kernel leaves the GPU.
    pub residency: Residency,
    /// Pauses between polls of an idle ring. By default there are none.
    pub backoff: Option<Backoff>,
    /// How long calls without a timeout of their own wait, for room in the ring or for a buffer.
    /// Default 30 s.
    pub timeout: Duration,
    /// A core and a policy for the thread that opens the bus. By default its scheduling is untouched.
    pub scheduling: Option<Scheduling>,
    /// Trace at least this many of each queue's latest packets, for
    /// [`write_trace`](crate::Bus::write_trace). Default 0, for no tracing.
    pub trace: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            device: 0,
            capacity: 4096,
            ring: None,
            lanes: sentinel_ptx::DEFAULT_LANES,
            blocks: 1,
            scratch_bytes: 16 << 10,
            stack_bytes: None,
            strict_ordering: false,
            residency: Residency::default(),
            backoff: None,
            timeout: Duration::from_secs(30),
            scheduling: None,
            trace: 0,
        }
    }
}

/// When the kernel leaves the GPU.
///
/// Freeing memory, synchronizing the device and loading a module all wait for running kernels. So
/// the kernel *parks*: it exits between commands, and is launched again while there is work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residency {
    /// Park when idle. A parked bus uses no SM and no CPU, and the next submit launches the kernel.
    Bounded {
        /// How long the kernel stays without work. Default 2 ms.
        idle: Duration,
        /// Another call waits for the bus for at most this long, plus the commands that are running.
        /// Default 10 ms.
        limit: Duration,
    },
    /// Hand over from launch to launch without a pause, even when idle, so that submitting and
    /// waiting never enter the driver, allocate or lock. For audio and control threads.
    KeepWarm {
        /// As in [`Bounded`](Self::Bounded).
        limit: Duration,
    },
    /// Never park unasked. For hard real time.
    ///
    /// **While the kernel runs, nothing else in the process may free memory, synchronize the device,
    /// load a module, launch a kernel for the first time, or open or close another bus on it**: each
    /// would wait for ever. Call [`park`](crate::Bus::park) first.
    ///
    /// Under `CUDA_LAUNCH_BLOCKING`, where most calls would wait so, the bus is kept warm instead.
    Always,
}

impl Residency {
    const LIMIT: Duration = Duration::from_millis(10);

    /// [`KeepWarm`](Self::KeepWarm) with the default limit.
    pub const WARM: Self = Self::KeepWarm { limit: Self::LIMIT };

    pub(crate) fn idle(self) -> Duration {
        match self {
            Self::Bounded { idle, .. } => idle,
            _ => Duration::MAX,
        }
    }

    /// The age at which a launch is replaced. It parks by itself at twice that, so a caller that
    /// waits for what is left of one launch and all of the next waits for at most the limit.
    pub(crate) fn renewal(self) -> Duration {
        match self {
            Self::Bounded { limit, .. } | Self::KeepWarm { limit } => limit / 3,
            Self::Always => Duration::MAX,
        }
    }

    /// How often the supervisor looks at a running kernel.
    pub(crate) fn tick(self) -> Duration {
        Duration::from_millis(1).min(self.renewal() / 2)
    }
}

impl Default for Residency {
    fn default() -> Self {
        Self::Bounded { idle: Duration::from_millis(2), limit: Self::LIMIT }
    }
}

/// Pauses between polls of an idle ring, which double from the first to the last. They save power
/// and PCIe traffic, and add up to `last` to the next command's latency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// Default 200 ns.
    pub first: Duration,
    /// Default 100 µs; at most 1 ms.
    pub last: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self { first: Duration::from_nanos(200), last: Duration::from_micros(100) }
    }
}

impl Config {
    /// The GPU's number, or `None` on the CPU backend.
    pub fn gpu(&self) -> Option<u32> {
        (self.backend == Backend::Cuda).then_some(self.device)
    }

    pub(crate) fn shape(&self) -> Shape {
        let Self { blocks, lanes, scratch_bytes, stack_bytes, strict_ordering, .. } = *self;
        Shape { blocks, lanes, scratch_bytes, stack_bytes, strict_ordering }
    }

    /// Handlers rely on this for the scratch memory that they declare.
    pub(crate) fn check_scratch(&self, handlers: &[HandlerInfo]) -> Result<()> {
        let needs =
            handlers.iter().map(|handler| (handler.scratch_needed(self.lanes), handler.name));
        match needs.max() {
            Some((bytes, name)) if bytes > self.scratch_bytes => Err(Error::Invalid(format!(
                "`{name}` needs more scratch memory than a block's {} bytes: set `scratch_bytes` to at least {bytes}",
                self.scratch_bytes
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check(&self, device: &DeviceInfo) -> Result<()> {
        let Self { capacity, lanes, blocks, scratch_bytes, trace, .. } = *self;
        let DeviceInfo { name, max_blocks, max_scratch_bytes, .. } = device;
        let problem = if !capacity.is_power_of_two() || !(2..=MAX_CAPACITY).contains(&capacity) {
            format!(
                "a ring capacity of {capacity} is not valid: use a power of two from 2 to {MAX_CAPACITY}"
            )
        } else if !lanes.is_multiple_of(WARP) || !(WARP..=MAX_LANES).contains(&lanes) {
            format!(
                "a block cannot have {lanes} lanes: use a multiple of {WARP} from {WARP} to {MAX_LANES}"
            )
        } else if !(1..=*max_blocks).contains(&blocks) {
            format!(
                "{blocks} blocks cannot be resident together on {name}: use from 1 to {max_blocks}"
            )
        } else if scratch_bytes > *max_scratch_bytes {
            format!(
                "a block on {name} cannot have {scratch_bytes} bytes of scratch memory: use at most {max_scratch_bytes}"
            )
        } else if let Some(bytes) = self.stack_bytes.filter(|bytes| !STACK_BYTES.contains(bytes)) {
            format!("a lane cannot have a stack of {bytes} bytes: use {STACK_BYTES:?}")
        } else if trace > MAX_CAPACITY {
            format!("a trace of {trace} packets is too long: use at most {MAX_CAPACITY}")
        } else if self.residency.renewal() < SHORTEST_LIMIT / 3 {
            format!("the residency limit is too short: use at least {SHORTEST_LIMIT:?}")
        } else if self.backoff.is_some_and(|Backoff { first, last }| {
            first.is_zero() || first > last || last > LONGEST_PAUSE
        }) {
            format!(
                "the backoff is not valid: use a first pause above 0, and a last from that to {LONGEST_PAUSE:?}"
            )
        } else if device.watchdog && self.residency == Residency::Always {
            return Err(Error::Unsupported(format!(
                "a display watchdog on {name} would kill a kernel that never parks: keep it warm instead"
            )));
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}
