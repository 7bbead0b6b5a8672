//! Makes sure that a command written just as the kernel parks still runs, with no fence on submit.
//!
//! A submitter writes its command, then looks at whether the kernel has parked. The supervisor sees
//! that it has parked, then looks for commands. Each could miss the other's write, so the supervisor
//! calls `membarrier` in between, which acts as a full fence in every other thread too. Either the
//! submitter's look comes after that fence and it wakes the bus itself, or its write came before,
//! and the supervisor finds the command.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{PoisonError, TryLockError};

use crossbeam_utils::CachePadded;
use sentinel_kernel::wire::Signals;

use crate::error::Result;
use crate::os::sync::{AtomicBool, AtomicU64, Mutex, MutexGuard, asymmetric};

/// A position that a launch must reach, and then park at.
#[cfg(feature = "cuda")]
#[derive(Clone, Copy)]
pub struct Goal {
    pub queue: usize,
    pub position: u64,
}

/// How a launch follows the earlier ones.
#[derive(Clone, Copy)]
pub enum Start {
    /// Once they have ended.
    Behind,
    /// The same, and it ignores the clock until it has reached the goal.
    #[cfg(feature = "cuda")]
    ToGoal(Goal),
    /// Beside the one that is running, which it asks to park by itself.
    Beside,
}

/// When the supervisor should take another look.
#[derive(Clone, Copy)]
pub enum Urgency {
    Now,
    /// Within a tick, since a launch has only just been enqueued.
    Soon,
}

/// The kernel and its rings, as the handshake sees them.
pub trait Kernel {
    fn signals(&self) -> &Signals;
    /// Enqueues launch `number`.
    fn enqueue(&self, number: u64, start: Start) -> Result<()>;
    /// Whether any ring has commands that have not completed.
    fn has_work(&self) -> bool;
    /// Has the supervisor take another look.
    fn wake_supervisor(&self, urgency: Urgency);
}

pub struct Handshake {
    /// The number of the newest launch, from just before it is enqueued.
    launched: CachePadded<AtomicU64>,
    /// Held to launch, and to keep others from launching.
    launching: Mutex<()>,
    /// The threads that are waiting for that, to which the supervisor gives way.
    interrupters: AtomicU64,
    /// Whether the supervisor keeps a kernel running even without work.
    warm: AtomicBool,
    /// Whether a launch blocks until its kernel ends, so that submitters must leave it to the supervisor.
    launch_blocks: bool,
}

/// The right to launch.
pub struct Launcher<'h> {
    handshake: &'h Handshake,
    _guard: MutexGuard<'h, ()>,
}

impl Handshake {
    pub fn new(launch_blocks: bool) -> Result<Self> {
        asymmetric::register()?;
        Ok(Self {
            launched: Default::default(),
            launching: Mutex::new(()),
            warm: AtomicBool::new(false),
            launch_blocks,
            interrupters: AtomicU64::new(0),
        })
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
        asymmetric::light_fence();
        self.is_parked(signals)
    }

    /// Launches a parked kernel, or has the supervisor do so. Never waits for another thread.
    pub fn wake(&self, kernel: &impl Kernel) -> Result<()> {
        // Launching from here is faster than waking a thread.
        let launched = match self.try_launcher() {
            Some(launcher) if !self.launch_blocks && self.is_parked(kernel.signals()) => {
                Some(launcher.launch(kernel, Start::Behind))
            }
            _ => None,
        };
        kernel.wake_supervisor(if matches!(launched, Some(Ok(()))) {
            Urgency::Soon
        } else {
            Urgency::Now
        });
        launched.unwrap_or(Ok(()))
    }

    /// The supervisor's half, once it has seen the bus parked: launches if there is work. Returns
    /// whether the supervisor may sleep until it is woken.
    pub fn relaunch_if_needed(&self, kernel: &impl Kernel) -> Result<bool> {
        // Only a fence that follows the end of the newest launch settles it.
        let (launched, parked) = (self.launched(), self.is_parked(kernel.signals()));
        if !self.is_warm() && !kernel.has_work() {
            asymmetric::heavy_fence()?;
            if !kernel.has_work() {
                return Ok(parked && self.launched() == launched);
            }
        }
        // A launch that blocks holds the lock, and would take it again at once.
        if self.interrupters.load(Relaxed) == 0 {
            // Whoever had the lock may have parked the bus on purpose.
            let launcher = self.launcher();
            if self.is_parked(kernel.signals()) && (self.is_warm() || kernel.has_work()) {
                launcher.launch(kernel, Start::Behind)?;
            }
        }
        Ok(false)
    }

    /// Waits for the right to launch. For the supervisor: others [`interrupt`](Self::interrupt).
    pub fn launcher(&self) -> Launcher<'_> {
        Launcher {
            handshake: self,
            _guard: self.launching.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    fn try_launcher(&self) -> Option<Launcher<'_>> {
        let _guard = match self.launching.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(Launcher { handshake: self, _guard })
    }

    /// Takes the right to launch, and asks every launch so far to park. `retry` must call its
    /// argument until that succeeds, or fail.
    pub fn interrupt(
        &self,
        signals: &Signals,
        retry: impl FnOnce(&mut dyn FnMut() -> bool) -> Result<()>,
    ) -> Result<Launcher<'_>> {
        let mut launcher = None;
        self.interrupters.fetch_add(1, Relaxed);
        let taken = retry(&mut || {
            launcher = self.try_launcher();
            self.retire(signals);
            launcher.is_some()
        });
        self.interrupters.fetch_sub(1, Relaxed);
        taken.map(|()| launcher.expect("the last try succeeded"))
    }

    /// Asks the launches so far to park. Needs no lock, so it reaches a launch that blocks.
    pub fn retire(&self, signals: &Signals) {
        signals.retire.raise_to(self.launched());
    }
}

impl Launcher<'_> {
    /// Enqueues a launch, and asks those before it to make way.
    pub fn launch(&self, kernel: &impl Kernel, start: Start) -> Result<()> {
        let earlier = self.handshake.launched();
        self.handshake.launched.store(earlier + 1, Release);
        kernel.enqueue(earlier + 1, start)?;
        if !matches!(start, Start::Beside) {
            kernel.signals().retire.raise_to(earlier);
        }
        Ok(())
    }
}
