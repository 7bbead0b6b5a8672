//! The plain way to do each thing: with the driver, or with the standard library.

use std::hint::black_box;

use anyhow::Result;
use sentinel_bench::Run;

/// Each method returns once its work is done.
pub trait Plain {
    fn zeroed(&self, len: usize) -> Result<Box<dyn Words + '_>>;

    /// Allocates zeroed memory that the device can read in place, and frees it.
    fn cycle_pinned(&self, len: usize) -> Result<()>;

    /// Gets a first, empty piece of work done, with nothing loaded.
    fn start(&self) -> Result<()>;
}

/// Words in the device's memory.
pub trait Words {
    fn upload(&mut self, words: &[u32]) -> Result<()>;
    fn read(&self, words: &mut [u32]) -> Result<()>;
    fn fill(&mut self, value: u32) -> Result<()>;
}

/// The plain way on the run's device.
pub fn on(run: &Run) -> Result<Box<dyn Plain>> {
    #[cfg(feature = "cuda")]
    if run.on_gpu() {
        return Ok(Box::new(cuda::Driver::new(run.config.device)?));
    }
    debug_assert!(!run.on_gpu());
    Ok(Box::new(Std))
}

struct Std;

impl Plain for Std {
    fn zeroed(&self, len: usize) -> Result<Box<dyn Words + '_>> {
        Ok(Box::new(black_box(vec![0; len])))
    }

    fn cycle_pinned(&self, len: usize) -> Result<()> {
        self.zeroed(len).map(drop)
    }

    fn start(&self) -> Result<()> {
        std::thread::scope(|scope| drop(scope.spawn(|| {})));
        Ok(())
    }
}

impl Words for Vec<u32> {
    fn upload(&mut self, words: &[u32]) -> Result<()> {
        self.copy_from_slice(words);
        Ok(())
    }

    fn read(&self, words: &mut [u32]) -> Result<()> {
        words.copy_from_slice(self);
        Ok(())
    }

    fn fill(&mut self, value: u32) -> Result<()> {
        self[..].fill(value);
        Ok(())
    }
}

#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda {
    use anyhow::Result;
    use sentinel_bench::{EMPTY_KERNEL, Ordinary};
    use sentinel_host::cust::context::CurrentContext;
    use sentinel_host::cust::launch;
    use sentinel_host::cust::memory::{CopyDestination, DeviceBuffer, LockedBuffer};
    use sentinel_host::cust::module::Module;
    use sentinel_host::cust::stream::{Stream, StreamFlags};

    use super::{Plain, Words};

    pub struct Driver {
        _context: Ordinary,
    }

    impl Driver {
        pub fn new(device: u32) -> Result<Self> {
            Ok(Self { _context: Ordinary::load(device, EMPTY_KERNEL)? })
        }
    }

    impl Plain for Driver {
        fn zeroed(&self, len: usize) -> Result<Box<dyn Words + '_>> {
            let words = DeviceBuffer::<u32>::zeroed(len)?;
            CurrentContext::synchronize()?;
            Ok(Box::new(words))
        }

        fn cycle_pinned(&self, len: usize) -> Result<()> {
            Ok(LockedBuffer::new(&0u32, len).map(drop)?)
        }

        fn start(&self) -> Result<()> {
            let (module, stream) = (
                Module::from_ptx(EMPTY_KERNEL, &[])?,
                Stream::new(StreamFlags::NON_BLOCKING, None)?,
            );
            // SAFETY: the kernel has no parameters.
            unsafe { launch!(module.empty<<<1, 1, 0, stream>>>()) }?;
            Ok(stream.synchronize()?)
        }
    }

    impl Words for DeviceBuffer<u32> {
        fn upload(&mut self, words: &[u32]) -> Result<()> {
            self.copy_from(words)?;
            Ok(CurrentContext::synchronize()?)
        }

        fn read(&self, words: &mut [u32]) -> Result<()> {
            Ok(self.copy_to(words)?)
        }

        fn fill(&mut self, value: u32) -> Result<()> {
            self.set_32(value)?;
            Ok(CurrentContext::synchronize()?)
        }
    }
}
