//! A GPU with one table's kernel loaded.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use cust::sys;
use sentinel_kernel::wire::{Launch, MAX_QUEUES};

use super::describe::describe;
use super::driver::{self, Context, CudaStream, NOT_READY, OUT_OF_MEMORY, Stream, call, checked};
use super::graph::Graph;
use super::mapped::Mapping;
use super::module::Module;
use super::pinned::{self, Pinning};
use crate::backend::device::{Device, Mapped, Resources, Shape};
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::os::lock;

pub struct Gpu {
    /// Dropped with the context entered, and not at all after a reset.
    objects: ManuallyDrop<Objects>,
    context: Context,
    pinning: Pinning,
    mappings: Mutex<Vec<Mapping>>,
    has_room_for_two: bool,
    launch_blocks: bool,
    prints: bool,
}

struct Objects {
    once: Mutex<Graph>,
    /// Made for the first launch with a goal.
    until_goal: Mutex<Option<Graph>>,
    module: Module,
    /// A launch that relieves another goes to the other stream, which then becomes the current one.
    launches: [Stream; 2],
    current: AtomicUsize,
    copies: Stream,
    /// For each queue that has waited for a stream, one that raises its gate in order.
    gates: [OnceLock<Stream>; MAX_QUEUES],
}

impl Gpu {
    pub fn open(ptx: &str, entry: &str, device: u32, shape: Shape) -> Result<Self> {
        let (info, context) = (describe(device)?, Context::retain(device)?);
        let entered = context.enter()?;
        let module = Module::load(&entered, ptx, entry, shape, &info)?;
        let objects = Objects {
            once: Mutex::new(Graph::once(&entered, &module)?),
            until_goal: Mutex::new(None),
            module,
            launches: [Stream::new(&entered)?, Stream::new(&entered)?],
            current: 0.into(),
            copies: Stream::new(&entered)?,
            gates: Default::default(),
        };
        let gpu = Self {
            pinning: Pinning::of(device)?,
            mappings: Mutex::default(),
            objects: ManuallyDrop::new(objects),
            context,
            has_room_for_two: 2 * shape.blocks <= info.max_blocks,
            launch_blocks: std::env::var_os("CUDA_LAUNCH_BLOCKING")
                .is_some_and(|value| value != "0" && !value.is_empty()),
            prints: ptx.contains("vprintf"),
        };
        drop(entered);
        if gpu.clock_advance()? == 0 {
            return Err(Error::Unsupported(format!(
                "the clock of {} (%globaltimer) stands still, so the bus's kernel could never park: use another GPU, or the CPU backend",
                info.name
            )));
        }
        Ok(gpu)
    }

    /// The stream of the newest launch, which ends after all the others have parked.
    fn launches(&self) -> &Stream {
        &self.objects.launches[self.objects.current.load(Relaxed)]
    }

    /// Waits for every thread of every launch.
    fn finish_launches(&self) {
        if let Ok(_entered) = self.context.enter() {
            let _ = self.objects.launches.iter().try_for_each(Stream::synchronize);
        }
    }

    fn clock_advance(&self) -> Result<u64> {
        let (_entered, mut advance) = (self.context.enter()?, 0u64);
        let Objects { module, copies, .. } = &*self.objects;
        let word = self.allocate(Memory::Device, size_of::<u64>())?;
        // SAFETY: the kernel writes the word that it is given, and the copy waits for it.
        unsafe {
            let read = (module.clock_check.launch([word], copies))
                .and_then(|()| self.copy(&raw mut advance as u64, word, size_of::<u64>()));
            self.free(Memory::Device, word, size_of::<u64>());
            read.map(|()| advance)
        }
    }

    /// Fails unless the bus can wait for `stream`.
    pub fn check_stream(&self, stream: CudaStream<'_>) -> Result<()> {
        stream.check(&self.context.enter()?)
    }

    /// Whether `stream` has no work left.
    pub fn is_idle(&self, stream: CudaStream<'_>) -> Result<bool> {
        let entered = self.context.enter()?;
        stream.check(&entered)?;
        // SAFETY: the stream is borrowed.
        match unsafe { cust::sys::cuStreamQuery(stream.0) } as u32 {
            driver::NOT_READY => Ok(false),
            code => checked("cuStreamQuery", code).map(|()| true),
        }
    }

    /// Waits on the host for the work that `stream` has now.
    pub fn synchronize(&self, stream: CudaStream<'_>) -> Result<()> {
        let entered = self.context.enter()?;
        stream.check(&entered)?;
        // SAFETY: the stream is borrowed.
        unsafe { call!(cuStreamSynchronize(stream.0)) }
    }

    /// Sets a queue's gate, the word at `address`, to `value` once `stream` has done its present work.
    pub unsafe fn open_gate_after(
        &self,
        stream: CudaStream<'_>,
        queue: usize,
        address: u64,
        value: u64,
    ) -> Result<()> {
        let entered = self.context.enter()?;
        stream.check(&entered)?;
        let slot = &self.objects.gates[queue];
        let gate = match slot.get() {
            Some(gate) => gate,
            None => Stream::new(&entered).map(|gate| slot.get_or_init(|| gate))?,
        };
        // SAFETY: the stream is borrowed, and the caller promises the word.
        unsafe {
            driver::order(&entered, stream.0, gate.0)?;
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
            *graph = Some(Graph::until_goal(&entered, &self.objects.module, context)?);
        }
        let mut gates = self.objects.gates.iter().filter_map(OnceLock::get);
        // SAFETY: both streams are this context's.
        gates.try_for_each(|gate| unsafe { driver::order(&entered, gate.0, self.launches().0) })
    }

    /// Holds `stream` until the launches so far have ended and the word at `address` has reached `value`.
    pub unsafe fn hold_stream(
        &self,
        stream: CudaStream<'_>,
        address: u64,
        value: u64,
    ) -> Result<()> {
        let entered = self.context.enter()?;
        let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the stream is borrowed, and the caller promises the word.
        unsafe {
            driver::order(&entered, self.launches().0, stream.0)?;
            checked(
                "cuStreamWaitValue64",
                driver::cuStreamWaitValue64_v2(stream.0, address, value, at_least),
            )
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if let Ok(entered) = self.context.enter() {
            // SAFETY: none of them is used again.
            unsafe {
                lock(&self.mappings).drain(..).for_each(|mapping| mapping.close(&entered));
                ManuallyDrop::drop(&mut self.objects);
            }
        }
    }
}

impl Device for Gpu {
    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64> {
        let (entered, mut address) = (self.context.enter()?, 0);
        if memory == Memory::Pinned {
            return self.pinning.allocate(&entered, bytes);
        }
        // SAFETY: `address` is a valid place for the result.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } as u32 {
            OUT_OF_MEMORY => Err(Error::OutOfMemory { memory, bytes }),
            code => checked("cuMemAlloc", code).map(|()| address),
        }
    }

    unsafe fn free(&self, memory: Memory, address: u64, bytes: usize) {
        // SAFETY: promised by the caller.
        unsafe {
            if memory == Memory::Pinned {
                self.pinning.free(&self.context, address, bytes);
            } else if let Ok(_entered) = self.context.enter() {
                sys::cuMemFree_v2(address);
            }
        }
    }

    fn map(&self, bytes: usize) -> Result<Mapped> {
        let mapping = Mapping::new(&self.context.enter()?, self.context.device as u32, bytes)?;
        let addresses = mapping.addresses();
        lock(&self.mappings).push(mapping);
        Ok(addresses)
    }

    unsafe fn register(&self, start: *mut u8, bytes: usize) -> Result<u64> {
        // SAFETY: promised by the caller.
        unsafe { pinned::register(&self.context.enter()?, start, bytes) }
    }

    unsafe fn unregister(&self, start: *mut u8) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: promised by the caller.
            unsafe { sys::cuMemHostUnregister(start.cast()) };
        }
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
        let Objects { once, until_goal, module, current, .. } = &*self.objects;
        if launch.relieves != 0 {
            current.fetch_xor(1, Relaxed);
            // SAFETY: promised by the caller. A graph would not run beside itself.
            return unsafe { module.dispatcher.launch(launch.words(), self.launches()) };
        }
        // SAFETY: the caller promises the launch, and a device serves only one context.
        let start = |graph: &mut Graph| unsafe { graph.launch(module, launch, self.launches()) };
        match launch.goal {
            0 => start(&mut lock(once)),
            _ => start(lock(until_goal).as_mut().expect("`prepare_for_goal` came first")),
        }
    }

    fn stop(&mut self) {
        self.finish_launches();
    }

    fn fits_two_launches(&self) -> bool {
        self.has_room_for_two && !self.launch_blocks
    }

    fn launch_blocks(&self) -> bool {
        self.launch_blocks
    }

    fn check(&self) -> Result<()> {
        let _entered = self.context.enter()?;
        // SAFETY: the stream is live.
        match unsafe { sys::cuStreamQuery(self.launches().0) } as u32 {
            NOT_READY => Ok(()),
            code => checked("the resident kernel", code),
        }
    }

    fn check_reset(&self) -> Result<()> {
        self.context.check_reset()
    }

    fn resources(&self) -> Option<Resources> {
        Some(self.objects.module.resources)
    }

    fn prints(&self) -> bool {
        self.prints
    }

    fn flush_output(&self) {
        if self.prints {
            self.finish_launches();
        }
    }
}
