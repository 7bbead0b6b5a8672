//! What the bus needs of a device.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;

use sentinel_kernel::wire::Launch;

use crate::error::Result;
use crate::memory::Memory;

/// Where handlers run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// An NVIDIA GPU.
    #[cfg_attr(feature = "cuda", default)]
    Cuda,
    /// The same dispatcher and handlers on the CPU, with a thread for each block and a coroutine for
    /// each lane. For tests and debuggers.
    #[cfg_attr(not(feature = "cuda"), default)]
    Cpu,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        })
    }
}

/// A device that a bus can be opened on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its backend.
    pub backend: Backend,
    /// Its name.
    pub name: String,
    /// The most blocks that a bus can have. On a GPU, its SMs.
    pub max_blocks: u32,
    /// The most scratch memory that a block can have.
    pub max_scratch_bytes: usize,
    /// A GPU's compute capability, as in 90 for sm_90.
    pub compute_capability: Option<u32>,
    /// The newest CUDA version that a GPU's driver supports, as (major, minor).
    pub driver: Option<(u32, u32)>,
    /// Whether a display watchdog ends long kernels, which rules out
    /// [`Residency::Always`](crate::Residency::Always).
    pub watchdog: bool,
}

/// The settings that a bus's kernel is compiled and launched with.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "some are for a GPU alone"))]
pub struct Shape {
    pub blocks: u32,
    pub lanes: u32,
    pub scratch_bytes: usize,
    pub stack_bytes: Option<usize>,
    pub strict_ordering: bool,
}

/// What each thread of a bus's kernel takes of its SM. All of a table's handlers share one kernel, so
/// the greediest sets these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// The registers in use.
    pub registers: u32,
    /// The most that a thread can have with this many lanes. A kernel that reaches it may have spilled.
    pub register_limit: u32,
    /// Local memory: spilled registers, and arrays and frames on the stack.
    pub local_bytes: usize,
    /// Whether the machine code came from the build, and not from the driver's compiler.
    pub precompiled: bool,
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { registers, register_limit, local_bytes, precompiled } = self;
        write!(
            f,
            "{registers} of {register_limit} registers and {local_bytes} bytes of local memory a thread"
        )?;
        f.write_str(if *precompiled { ", precompiled" } else { "" })
    }
}

/// The two addresses of memory that the host writes and the device reads.
#[derive(Clone, Copy)]
pub struct Mapped {
    pub host: u64,
    pub device: u64,
}

/// A device with one table's kernel loaded. Pinned memory has the same address on both sides.
///
/// Each unsafe method needs its addresses to be live allocations of this device that nothing else
/// is using in a conflicting way.
pub trait Device: Any + Send + Sync {
    /// Allocates at least `bytes`, aligned to 256, with any contents. Pinned memory stays mapped
    /// until it is freed, even if the device is reset.
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64>;

    /// May wait for every kernel on the device.
    unsafe fn free(&self, memory: Memory, address: u64, bytes: usize);

    /// Zeroed device memory that lasts as long as this, and that the host can write with direct stores.
    /// The host must never read it, which takes a trip over PCIe.
    fn map(&self, bytes: usize) -> Result<Mapped>;

    /// Makes host memory visible to the device, and gives its address there.
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<u64>;

    /// May wait for every kernel on the device.
    unsafe fn unregister(&self, start: *mut u8);

    /// Zeroes device memory, and waits for that.
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;

    /// Copies to or from device memory, and waits for that.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// Enqueues a launch behind the earlier ones, or beside the one that it relieves.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;

    /// Waits for every thread of every launch. Some still read their context after the launch has
    /// said that it ended. Nothing may be launched afterwards.
    fn stop(&mut self);

    /// Whether one launch can run beside another.
    fn fits_two_launches(&self) -> bool {
        false
    }

    /// Whether `launch` returns only when the kernel has ended.
    fn launch_blocks(&self) -> bool {
        false
    }

    /// Fails if the device has had a fault.
    fn check(&self) -> Result<()>;

    /// Fails if the device has been reset. It is cheap, and takes no lock.
    fn check_reset(&self) -> Result<()> {
        Ok(())
    }

    /// What the kernel takes, if this is a GPU.
    fn resources(&self) -> Option<Resources> {
        None
    }

    /// Whether handlers print to a buffer, which needs `flush_output`.
    fn prints(&self) -> bool {
        false
    }

    /// Shows what handlers have printed. No launch may be running.
    fn flush_output(&self) {}
}
