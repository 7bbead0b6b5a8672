//! The GPU backend.

pub mod agreement;
mod driver;
mod entries;
mod graph;
mod module;

use std::mem::ManuallyDrop;
use std::sync::{Mutex, OnceLock};

use cust::sys::{self, CUstream};
use sentinel_kernel::wire::{Launch, MAX_QUEUES};

use super::Device;
use crate::shared::lock;
use crate::{Config, DeviceInfo, Error, Memory, Residency, Result};
use driver::{Context, NOT_READY, OUT_OF_MEMORY, Stream, call, checked};
use graph::Graph;
use module::Kernel;
pub use module::describe;

const PINNED_FLAGS: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
const REGISTER_FLAGS: u32 = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;

pub struct Gpu {
    /// Dropped with the context entered.
    objects: ManuallyDrop<Objects>,
    context: Context,
    launch_blocks: bool,
    prints: bool,
}

struct Objects {
    once: Mutex<Graph>,
    /// Made for the first launch with a goal.
    until_goal: Mutex<Option<Graph>>,
    kernel: Kernel,
    launches: Stream,
    copies: Stream,
    /// For each queue that has waited for a stream, one that raises its gate in order.
    gates: [OnceLock<Stream>; MAX_QUEUES],
}

impl Gpu {
    pub fn open(ptx: &str, entry: &str, config: &Config, info: &DeviceInfo) -> Result<Self> {
        if info.watchdog && config.residency == Residency::Always {
            return Err(Error::Unsupported(format!(
                "a display watchdog on {} would kill a kernel that never parks: keep it warm instead",
                info.name
            )));
        }
        let context = Context::retain(config.device)?;
        let entered = context.enter()?;
        let kernel = Kernel::load(&entered, ptx, entry, config, info)?;
        let objects = Objects {
            once: Mutex::new(Graph::once(&entered, &kernel)?),
            until_goal: Mutex::new(None),
            kernel,
            launches: Stream::new(&entered)?,
            copies: Stream::new(&entered)?,
            gates: Default::default(),
        };
        Ok(Self {
            objects: ManuallyDrop::new(objects),
            context,
            launch_blocks: std::env::var_os("CUDA_LAUNCH_BLOCKING")
                .is_some_and(|value| value != "0" && !value.is_empty()),
            prints: ptx.contains("vprintf"),
        })
    }

    /// Sets a queue's gate, the word at `address`, to `value` once `stream` has done its present work.
    pub unsafe fn open_gate_after(
        &self,
        stream: CUstream,
        queue: usize,
        address: u64,
        value: u64,
    ) -> Result<()> {
        let entered = self.context.enter()?;
        let slot = &self.objects.gates[queue];
        let gate = match slot.get() {
            Some(gate) => gate,
            None => Stream::new(&entered).map(|gate| slot.get_or_init(|| gate))?,
        };
        // SAFETY: the caller promises the stream and the word.
        unsafe {
            driver::order(&entered, stream, gate.0)?;
            checked(
                "cuStreamWriteValue64",
                driver::cuStreamWriteValue64_v2(gate.0, address, value, 0),
            )
        }
    }

    /// Gets ready for a launch with a goal, on the bus whose context is at `context`, and holds later
    /// launches until every gate that has been promised is open.
    pub fn prepare_for_goal(&self, context: u64) -> Result<()> {
        let entered = self.context.enter()?;
        if let graph @ None = &mut *lock(&self.objects.until_goal) {
            *graph = Some(Graph::until_goal(&entered, &self.objects.kernel, context)?);
        }
        let mut gates = self.objects.gates.iter().filter_map(OnceLock::get);
        // SAFETY: both streams are this context's.
        gates.try_for_each(|gate| unsafe {
            driver::order(&entered, gate.0, self.objects.launches.0)
        })
    }

    /// Holds `stream` until the launches so far have ended and the word at `address` has reached `value`.
    pub unsafe fn hold_stream(&self, stream: CUstream, address: u64, value: u64) -> Result<()> {
        let entered = self.context.enter()?;
        let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the caller promises the stream and the word.
        unsafe {
            driver::order(&entered, self.objects.launches.0, stream)?;
            checked(
                "cuStreamWaitValue64",
                driver::cuStreamWaitValue64_v2(stream, address, value, at_least),
            )
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let _entered = self.context.enter();
        // SAFETY: not used again.
        unsafe { ManuallyDrop::drop(&mut self.objects) };
    }
}

impl Device for Gpu {
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64> {
        let (_entered, mut address) = (self.context.enter()?, 0u64);
        // SAFETY: `address` is a valid place for either result.
        let (call, code) = unsafe {
            match memory {
                Memory::Pinned => (
                    "cuMemHostAlloc",
                    sys::cuMemHostAlloc((&raw mut address).cast(), bytes, PINNED_FLAGS),
                ),
                Memory::Device => ("cuMemAlloc", sys::cuMemAlloc_v2(&mut address, bytes)),
            }
        };
        match code as u32 {
            OUT_OF_MEMORY => Err(Error::OutOfMemory { memory, bytes }),
            code => checked(call, code).map(|()| address),
        }
    }

    unsafe fn free(&self, memory: Memory, address: u64, _: usize) {
        let _entered = self.context.enter();
        // SAFETY: promised by the caller.
        unsafe {
            match memory {
                Memory::Pinned => sys::cuMemFreeHost(address as *mut _),
                Memory::Device => sys::cuMemFree_v2(address),
            };
        }
    }

    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<u64> {
        let (_entered, mut address) = (self.context.enter()?, 0);
        // SAFETY: promised by the caller.
        unsafe {
            call!(cuMemHostRegister_v2(start.cast(), bytes, REGISTER_FLAGS))?;
            call!(cuMemHostGetDevicePointer_v2(&mut address, start.cast(), 0))?;
        }
        Ok(address)
    }

    unsafe fn unregister(&self, start: *mut u8) {
        let _entered = self.context.enter();
        // SAFETY: promised by the caller.
        unsafe { sys::cuMemHostUnregister(start.cast()) };
    }

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: promised by the caller.
        unsafe { call!(cuMemsetD8Async(address, 0, bytes, self.objects.copies.0)) }?;
        self.objects.copies.synchronize()
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: promised by the caller, whose memory outlives the wait.
        unsafe { call!(cuMemcpyAsync(to, from, bytes, self.objects.copies.0)) }?;
        self.objects.copies.synchronize()
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        let _entered = self.context.enter()?;
        let Objects { once, until_goal, kernel, launches, .. } = &*self.objects;
        // SAFETY: the caller promises the launch, and a device serves only one context.
        let start = |graph: &mut Graph| unsafe { graph.launch(kernel, launch, launches) };
        match launch.goal {
            0 => start(&mut lock(once)),
            _ => start(lock(until_goal).as_mut().expect("`prepare_for_goal` came first")),
        }
    }

    fn stop(&mut self) {
        let _entered = self.context.enter();
        let _ = self.objects.launches.synchronize();
    }

    fn launch_blocks(&self) -> bool {
        self.launch_blocks
    }

    fn check(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is live.
        match unsafe { sys::cuStreamQuery(self.objects.launches.0) } as u32 {
            NOT_READY => Ok(()),
            code => checked("the resident kernel", code),
        }
    }

    fn prints(&self) -> bool {
        self.prints
    }

    fn flush_output(&self) {
        if self.prints
            && let Ok(_entered) = self.context.enter()
        {
            let _ = self.objects.launches.synchronize();
        }
    }

    fn as_gpu(&self) -> Option<&Gpu> {
        Some(self)
    }
}
