//! Makes sure that a command written just as the kernel parks still runs, with no fence on submit.
//!
//! A submitter writes its command, then looks at whether the kernel has parked. The supervisor sees
//! that it has parked, then looks for commands. Each could miss the other's write, so the supervisor
//! calls `membarrier` in between, which acts as a full fence in every other thread too. Either the
//! submitter's look comes after that fence and it wakes the bus itself, or its write came before,
//! and the supervisor finds the command.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};
use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::thread::Thread;

use crossbeam_utils::CachePadded;
use rustix::thread::{MembarrierCommand, membarrier};
use sentinel_kernel::wire::Signals;

use crate::shared::lock;
use crate::{Error, Result};

/// A position that a launch must reach, and then park at.
#[derive(Clone, Copy, Default)]
pub struct Goal {
    pub queue: usize,
    pub position: u64,
}

/// The kernel and its rings, as the handshake sees them.
pub trait Kernel {
    fn signals(&self) -> &Signals;
    /// Enqueues launch `number` behind the earlier ones.
    fn enqueue(&self, number: u64, goal: Option<Goal>) -> Result<()>;
    /// Whether any ring has commands that have not completed.
    fn has_work(&self) -> bool;
}

pub struct Handshake {
    /// The number of the newest launch, from just before it is enqueued.
    launched: CachePadded<AtomicU64>,
    /// Held to launch, and to keep others from launching.
    launching: Mutex<()>,
    /// Whether the supervisor keeps a kernel running even without work.
    warm: AtomicBool,
    /// Whether a launch blocks until its kernel ends, so that submitters must leave it to the supervisor.
    launch_blocks: bool,
    supervisor: OnceLock<Thread>,
}

/// The right to launch.
pub struct Launcher<'h> {
    handshake: &'h Handshake,
    _guard: MutexGuard<'h, ()>,
}

impl Handshake {
    pub fn new(launch_blocks: bool) -> Result<Self> {
        membarrier(MembarrierCommand::RegisterPrivateExpedited)
            .map_err(|errno| Error::System(format!("the membarrier system call was refused ({errno}): use Linux 4.14 or later, and allow it in any seccomp filter")))?;
        Ok(Self {
            launched: Default::default(),
            launching: Mutex::new(()),
            warm: AtomicBool::new(false),
            launch_blocks,
            supervisor: OnceLock::new(),
        })
    }

    pub fn set_supervisor(&self, thread: Thread) {
        self.supervisor.get_or_init(|| thread);
    }

    /// Has the supervisor take another look.
    pub fn ring(&self) {
        if let Some(supervisor) = self.supervisor.get() {
            supervisor.unpark();
        }
    }

    #[inline(always)]
    pub fn launched(&self) -> u64 {
        self.launched.load(Acquire)
    }

    /// Whether every launch has ended.
    #[inline(always)]
    pub fn is_parked(&self, signals: &Signals) -> bool {
        // In this order, a stale `launched` can only make the answer a needless yes.
        let launched = self.launched();
        signals.ended.acquire() >= launched
    }

    pub fn is_warm(&self) -> bool {
        self.warm.load(Relaxed)
    }

    pub fn set_warm(&self, warm: bool) {
        self.warm.store(warm, Relaxed);
    }

    /// The submitter's half, just after it has written a command: whether it must wake the bus.
    #[inline(always)]
    pub fn needs_waking(&self, signals: &Signals) -> bool {
        compiler_fence(SeqCst);
        self.is_parked(signals)
    }

    /// Launches a parked kernel, or has the supervisor do so. Never waits for another thread.
    pub fn wake(&self, kernel: &impl Kernel) -> Result<()> {
        let guard = match self.launching.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        };
        // Launching from here is faster than waking a thread.
        let launched = match guard.map(|_guard| Launcher {
            handshake: self,
            _guard,
        }) {
            Some(launcher) if !self.launch_blocks && self.is_parked(kernel.signals()) => {
                launcher.launch(kernel, None)
            }
            _ => Ok(()),
        };
        self.ring();
        launched
    }

    /// The supervisor's half, once it has seen the bus parked: launches if there is work. If the bus
    /// is still parked after this, the supervisor may sleep until it is rung.
    pub fn relaunch_if_needed(&self, kernel: &impl Kernel) -> Result<()> {
        if !self.is_warm() && !kernel.has_work() {
            membarrier(MembarrierCommand::PrivateExpedited)
                .map_err(|errno| Error::System(format!("membarrier failed ({errno})")))?;
            if !kernel.has_work() {
                return Ok(());
            }
        }
        let launcher = self.launcher();
        if self.is_parked(kernel.signals()) {
            launcher.launch(kernel, None)
        } else {
            Ok(())
        }
    }

    /// Waits for the right to launch.
    pub fn launcher(&self) -> Launcher<'_> {
        Launcher {
            handshake: self,
            _guard: lock(&self.launching),
        }
    }

    /// Asks the launches so far to park. Needs no lock, so it reaches a launch that blocks.
    pub fn retire(&self, signals: &Signals) {
        signals.retire.raise_to(self.launched());
    }
}

impl Launcher<'_> {
    /// Enqueues a launch, and asks those before it to make way.
    pub fn launch(&self, kernel: &impl Kernel, goal: Option<Goal>) -> Result<()> {
        let earlier = self.handshake.launched();
        self.handshake.launched.store(earlier + 1, Release);
        kernel.enqueue(earlier + 1, goal)?;
        kernel.signals().retire.raise_to(earlier);
        Ok(())
    }
}
