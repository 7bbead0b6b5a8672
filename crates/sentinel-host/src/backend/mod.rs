//! What the bus needs of a device, and the two that provide it.
#![allow(unsafe_code)]

mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;

use std::fmt;
use std::str::FromStr;

use sentinel_kernel::Table;
use sentinel_kernel::wire::Launch;

use crate::{Config, Error, Memory, Result};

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

impl Backend {
    /// The GPU if one works, else the CPU. A bus never makes this choice by itself.
    pub fn detect() -> Self {
        if Self::Cuda.describe(0).is_ok() { Self::Cuda } else { Self::Cpu }
    }

    /// Describes a device, or says why it cannot be used.
    pub fn describe(self, device: u32) -> Result<DeviceInfo> {
        match self {
            Self::Cpu => cpu::describe(device),
            #[cfg(feature = "cuda")]
            Self::Cuda => cuda::describe(device),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => Err(Error::Unsupported(
                "this program was built without the `cuda` feature: build it with that, or choose the CPU backend".into(),
            )),
        }
    }
}

/// Reads `cuda`, `cpu`, or `auto` for what [`detect`](Self::detect) finds.
impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "cuda" => Ok(Self::Cuda),
            "cpu" => Ok(Self::Cpu),
            "auto" => Ok(Self::detect()),
            _ => {
                Err(Error::Invalid(format!("there is no backend {name:?}: use cuda, cpu or auto")))
            }
        }
    }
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

/// Opens the configured device with table `T` loaded.
pub(crate) fn open<T: Table>(config: &Config, info: &DeviceInfo) -> Result<Box<dyn Device>> {
    #[cfg(feature = "cuda")]
    if info.backend == Backend::Cuda {
        return Ok(Box::new(cuda::Gpu::open(T::PTX, T::ENTRY, config, info)?));
    }
    debug_assert_eq!(info.backend, Backend::Cpu);
    Ok(Box::new(cpu::Cpu::open::<T>(config)?))
}

/// A device with one table's kernel loaded. Pinned memory has the same address on both sides.
///
/// Each unsafe method needs its addresses to be live allocations of this device that nothing else
/// is using in a conflicting way.
pub(crate) trait Device: Send + Sync {
    /// Allocates at least `bytes`, aligned to 256, with any contents.
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64>;

    /// May wait for every kernel on the device.
    unsafe fn free(&self, memory: Memory, address: u64, bytes: usize);

    /// Makes host memory visible to the device, and gives its address there.
    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<u64>;

    /// May wait for every kernel on the device.
    unsafe fn unregister(&self, start: *mut u8);

    /// Zeroes device memory, and waits for that.
    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()>;

    /// Copies to or from device memory, and waits for that.
    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()>;

    /// Enqueues a launch behind the earlier ones.
    unsafe fn launch(&self, launch: Launch) -> Result<()>;

    /// Waits for every thread of every launch. Some still read their context after the launch has
    /// said that it ended. Nothing may be launched afterwards.
    fn stop(&mut self);

    /// Whether `launch` returns only when the kernel has ended.
    fn launch_blocks(&self) -> bool {
        false
    }

    /// Fails if the device has had a fault.
    fn check(&self) -> Result<()>;

    /// Whether handlers print to a buffer, which needs `flush_output`.
    fn prints(&self) -> bool {
        false
    }

    /// Shows what handlers have printed. No launch may be running.
    fn flush_output(&self) {}

    #[cfg(feature = "cuda")]
    fn as_gpu(&self) -> Option<&cuda::Gpu> {
        None
    }
}
