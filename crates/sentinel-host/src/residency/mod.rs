//! Keeps a kernel on the device while there is work, but never for long.

mod bell;
mod handshake;
#[cfg(all(test, loom))]
mod loom_tests;
mod supervisor;

use std::time::Duration;

use sentinel_kernel::wire::Signals;

pub use handshake::{Goal, Handshake};
use handshake::{Kernel, Launcher};
pub use supervisor::Session;

use crate::shared::Shared;
use crate::{Backend, Residency, Result, wait};

/// How long a call that needs the device idle waits for a running command, before it gives up.
const PAUSE_PATIENCE: Duration = Duration::from_millis(100);

impl Kernel for Shared {
    fn signals(&self) -> &Signals {
        &self.signals
    }

    fn enqueue(&self, number: u64, goal: Option<Goal>) -> Result<()> {
        Shared::enqueue(self, number, goal)
    }

    fn has_work(&self) -> bool {
        Shared::has_work(self)
    }
}

impl Shared {
    #[inline]
    pub fn is_parked(&self) -> bool {
        self.handshake.is_parked(&self.signals)
    }

    /// Makes sure that a kernel is running or about to.
    #[cold]
    pub fn wake(&self) -> Result<()> {
        // A warm bus is the supervisor's to launch, so that submitters stay out of the driver.
        if self.handshake.is_warm() {
            return Ok(());
        }
        self.handshake.set_warm(!matches!(self.config.residency, Residency::Bounded { .. }));
        self.handshake.wake(self)
    }

    /// Takes the right to launch, and asks the launches so far to park.
    fn interrupt(&self, timeout: Duration) -> Result<Launcher<'_>> {
        let retry = |attempt: &mut dyn FnMut() -> bool| wait::poll(timeout, attempt, || Ok(()));
        self.handshake.interrupt(&self.signals, retry)
    }

    /// Asks the kernel to park. It is launched again if there is work or it is kept warm.
    pub fn retire(&self) {
        drop(self.interrupt(Duration::MAX));
    }

    /// Parks the kernel, and runs `f` before the next launch.
    pub fn while_parked<R>(&self, timeout: Duration, f: impl FnOnce() -> R) -> Result<R> {
        let launcher = self.interrupt(timeout)?;
        let parked = wait::poll(timeout, || self.is_parked(), || self.alive());
        let result = parked.map(|()| f());
        drop(launcher);
        self.handshake.ring();
        result
    }

    /// Runs a driver call that waits for every kernel, unless a long command is in the way.
    pub fn try_while_parked(&self, f: impl FnOnce()) {
        let _ = self.while_parked(PAUSE_PATIENCE, f);
    }

    /// Runs a driver call that may launch a kernel, for which a bus with every SM must make way.
    pub fn with_an_sm_free(&self, f: impl FnOnce() -> Result<()>) -> Result<()> {
        let takes_all =
            self.info.backend == Backend::Cuda && self.config.blocks == self.info.max_blocks;
        if takes_all { self.while_parked(self.config.timeout, f)? } else { f() }
    }

    /// Enqueues a launch that ends exactly at `goal`, and runs `then` before any other is enqueued.
    #[cfg(feature = "cuda")]
    pub fn launch_to(
        &self,
        goal: Goal,
        first: impl FnOnce() -> Result<()>,
        then: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let launcher = self.interrupt(Duration::MAX)?;
        let launched =
            first().and_then(|()| launcher.launch(self, Some(goal))).and_then(|()| then());
        drop(launcher);
        self.handshake.ring();
        launched
    }
}
