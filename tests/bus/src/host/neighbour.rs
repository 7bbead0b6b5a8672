//! Another library in the process, which knows nothing of the bus.
#![allow(unsafe_code)]

use anyhow::Result;
use sentinel_bench::{EMPTY_KERNEL, Ordinary};
use sentinel_host::cust::context::CurrentContext;
use sentinel_host::cust::launch;
use sentinel_host::cust::memory::{DeviceBuffer, LockedBuffer, mem_get_info};
use sentinel_host::cust::module::Module;
use sentinel_host::cust::stream::Stream;

/// Large enough that the driver does not serve it from a cache.
const BYTES: usize = 4 << 20;

/// Makes the calls that wait for every kernel on GPU 0. Use it on the thread that made it.
pub struct Neighbour {
    own: Ordinary,
}

impl Neighbour {
    /// Makes the primary context current.
    pub fn new() -> Result<Self> {
        Ok(Self { own: Ordinary::load(0, EMPTY_KERNEL)? })
    }

    /// A stream of its own.
    pub fn stream(&self) -> &Stream {
        &self.own.stream
    }

    /// Allocates and frees device memory.
    pub fn free_device_memory(&self) -> Result<()> {
        DeviceBuffer::drop(DeviceBuffer::<u8>::zeroed(BYTES)?).map_err(|(error, _)| error.into())
    }

    /// Allocates and frees pinned memory.
    pub fn free_pinned_memory(&self) -> Result<()> {
        LockedBuffer::drop(LockedBuffer::new(&0u64, BYTES / 8)?).map_err(|(error, _)| error.into())
    }

    /// Synchronizes the device.
    pub fn synchronize(&self) -> Result<()> {
        Ok(CurrentContext::synchronize()?)
    }

    /// Loads a module, launches its kernel for the first time, and unloads it.
    pub fn load_and_launch(&self) -> Result<()> {
        let (module, stream) = (Module::from_ptx(EMPTY_KERNEL, &[])?, self.stream());
        // SAFETY: the kernel has no parameters.
        unsafe { launch!(module.empty<<<1, 1, 0, stream>>>()) }?;
        Ok(stream.synchronize()?)
    }

    /// Makes each of the calls above.
    pub fn disturb(&self) -> Result<()> {
        self.free_device_memory()?;
        self.free_pinned_memory()?;
        self.synchronize()?;
        self.load_and_launch()
    }

    /// The bytes of the GPU's memory that are in use.
    pub fn memory_in_use(&self) -> Result<usize> {
        let (free, total) = mem_get_info()?;
        Ok(total - free)
    }
}
