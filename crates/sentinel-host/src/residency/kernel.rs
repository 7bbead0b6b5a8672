//! A bus's kernel, from launch to launch.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use sentinel_kernel::Table;
use sentinel_kernel::wire::{Launch, Link, Signals};

use super::context::LaunchContext;
#[cfg(feature = "cuda")]
use super::handshake::Goal;
use super::handshake::{Handshake, Kernel, Launcher, Start, Urgency};
use super::wakers::Wakers;
use super::wakeup::Wakeup;
use crate::backend::{Backend, Device, DeviceInfo};
use crate::config::{Config, Residency};
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::memory::Memory;
use crate::os::poll;
use crate::state::Queues;

/// Everything of a bus that lasts for as long as any of its queues, buffers or fences.
pub struct ResidentKernel {
    pub config: Config,
    pub info: DeviceInfo,
    pub queues: Queues,
    pub context: LaunchContext,
    pub wakers: Wakers,
    pub opened: Instant,
    pub(super) handshake: Handshake,
    pub(super) wakeup: Wakeup,
    /// Why no more commands will run.
    death: OnceLock<Error>,
    /// Last, since the others point into it.
    pub heap: Heap,
}

impl Kernel for ResidentKernel {
    #[inline(always)]
    fn signals(&self) -> &Signals {
        &self.context.signals
    }

    /// If it cannot, the bus is dead.
    fn enqueue(&self, number: u64, start: Start) -> Result<()> {
        self.alive()?;
        let (relieves, goal_queue, goal) = match start {
            Start::Behind => (0, 0, 0),
            #[cfg(feature = "cuda")]
            Start::ToGoal(Goal { queue, position }) => (0, queue as u64, position),
            Start::Beside => (number - 1, 0, 0),
        };
        // SAFETY: the context is permanent and was made for the loaded table, and the rings get
        // their packets only from `Producer`, which keeps each command's buffers for it.
        let launched = unsafe {
            self.device().launch(Launch {
                context: Link::new(self.context.address),
                queues: self.queues.iter().count() as u64,
                renews: (self.signals().ended.load() + 1 < number).into(),
                relieves,
                goal_queue,
                goal,
            })
        };
        launched.map_err(|error| self.die(error))
    }

    fn has_work(&self) -> bool {
        self.queues.has_work()
    }

    fn wake_supervisor(&self, urgency: Urgency) {
        self.wakeup.wake(urgency);
    }
}

impl ResidentKernel {
    /// Loads the table's kernel on the configured device. It starts parked, with no queue.
    pub fn load<T: Table>(mut config: Config, state: &T::State) -> Result<Self> {
        config.backend.check_table::<T>()?;
        let info = config.backend.describe(config.device)?;
        config.check(&info)?;
        config.check_scratch(T::HANDLERS)?;
        let heap = Heap::new(thread::scope(|scope| {
            // Vulkan starts while CUDA makes its context and compiles. Without the thread, it starts later.
            if config.ring != Some(Memory::Pinned) {
                let prepare = || config.backend.prepare_to_map(config.device);
                let _ = thread::Builder::new().spawn_scoped(scope, prepare);
            }
            config.backend.open::<T>(config.device, config.shape())
        })?);
        let launch_blocks = heap.device().launch_blocks();
        // A launch that blocks holds a lock of the driver's, which even an allocation needs.
        if launch_blocks && config.residency == Residency::Always {
            config.residency = Residency::WARM;
        }
        Ok(Self {
            queues: Queues::new(T::HANDLERS),
            context: LaunchContext::new(&heap, &config, state)?,
            wakers: Wakers::default(),
            opened: Instant::now(),
            handshake: Handshake::new(launch_blocks)?,
            wakeup: Wakeup::new(config.residency.tick() / 2)?,
            death: OnceLock::new(),
            config,
            info,
            heap,
        })
    }

    #[inline]
    pub fn device(&self) -> &dyn Device {
        self.heap.device()
    }

    /// Fails if it is known that no more commands will run.
    #[inline]
    pub fn alive(&self) -> Result<()> {
        self.heap.process.check()?;
        self.death.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// As [`alive`](Self::alive), but also notices a reset while the kernel is parked.
    pub fn check(&self) -> Result<()> {
        self.alive()?;
        self.device().check_reset().map_err(|error| self.die(error))
    }

    /// Notes that no more commands will run, and gives the first reason.
    pub fn die(&self, error: Error) -> Error {
        let first = self.death.get_or_init(|| error).clone();
        self.notify_supervisor();
        first
    }

    /// Has the supervisor take another look.
    pub fn notify_supervisor(&self) {
        self.wake_supervisor(Urgency::Now);
    }

    pub fn launches(&self) -> u64 {
        self.handshake.launched()
    }

    #[inline]
    pub fn is_parked(&self) -> bool {
        self.handshake.is_parked(self.signals())
    }

    /// For a submitter that has just written a command.
    #[inline(always)]
    pub fn needs_waking(&self) -> bool {
        self.handshake.needs_waking(self.signals())
    }

    /// Makes sure that a kernel is running or about to.
    #[cold]
    pub fn wake(&self) -> Result<()> {
        self.alive()?;
        // A warm bus is the supervisor's to launch, so that submitters stay out of the driver.
        if self.handshake.is_warm() {
            return Ok(());
        }
        self.handshake.set_warm(!matches!(self.config.residency, Residency::Bounded { .. }));
        self.handshake.wake(self)
    }

    /// Takes the right to launch, and asks the launches so far to park.
    fn interrupt(&self, timeout: Duration) -> Result<Launcher<'_>> {
        self.heap.process.check()?;
        let retry = |attempt: &mut dyn FnMut() -> bool| poll(timeout, attempt, || Ok(()));
        self.handshake.interrupt(self.signals(), retry)
    }

    /// Asks the kernel to park. It is launched again if there is work or it is kept warm.
    pub fn retire(&self) {
        drop(self.interrupt(Duration::MAX));
    }

    /// Parks the kernel until it is next woken.
    pub fn park(&self, timeout: Duration) -> Result<()> {
        self.while_parked(timeout, || {
            self.handshake.set_warm(false);
            self.device().flush_output();
        })
    }

    /// Parks the kernel, and runs `f` before the next launch.
    pub fn while_parked<R>(&self, timeout: Duration, f: impl FnOnce() -> R) -> Result<R> {
        let launcher = self.interrupt(timeout)?;
        let result = poll(timeout, || self.is_parked(), || self.alive()).map(|()| f());
        drop(launcher);
        self.notify_supervisor();
        result
    }

    /// Runs a driver call that may launch a kernel, for which a bus with every SM must make way.
    pub fn with_an_sm_free(&self, f: impl FnOnce() -> Result<()>) -> Result<()> {
        let takes_all =
            self.info.backend == Backend::Cuda && self.config.blocks == self.info.max_blocks;
        if takes_all { self.while_parked(self.config.timeout, f)? } else { f() }
    }

    /// Enqueues a launch that ends exactly at `goal`, between `first` and `then`, with no other meanwhile.
    #[cfg(feature = "cuda")]
    pub fn launch_to(
        &self,
        goal: Goal,
        first: impl FnOnce() -> Result<()>,
        then: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let launcher = self.interrupt(Duration::MAX)?;
        let launched =
            first().and_then(|()| launcher.launch(self, Start::ToGoal(goal))).and_then(|()| then());
        drop(launcher);
        self.notify_supervisor();
        launched
    }
}
