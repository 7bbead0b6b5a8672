//! The primitives of the code that loom checks, which it replaces with its own.

#[cfg(not(loom))]
use std::sync;

#[cfg(loom)]
use loom::sync;
pub use sync::atomic::{AtomicBool, AtomicU64};
pub use sync::{Mutex, MutexGuard};

/// A pair of fences that order like two full ones, where the rare side pays for both.
#[cfg(not(loom))]
pub mod asymmetric {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::compiler_fence;

    use rustix::thread::{MembarrierCommand, membarrier};

    use crate::error::{Error, Result};

    /// Must come before the first heavy fence.
    pub fn register() -> Result<()> {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).map_err(|errno| {
            Error::System(format!(
                "the membarrier system call was refused ({errno}): use Linux 4.14 or later, and allow it in any seccomp filter"
            ))
        })
    }

    #[inline(always)]
    pub fn light_fence() {
        compiler_fence(SeqCst);
    }

    pub fn heavy_fence() -> Result<()> {
        membarrier(MembarrierCommand::PrivateExpedited)
            .map_err(|errno| Error::System(format!("membarrier failed ({errno})")))
    }
}

/// What `membarrier` promises of such a pair.
#[cfg(loom)]
pub mod asymmetric {
    use loom::sync::atomic::Ordering::SeqCst;
    use loom::sync::atomic::fence;

    use crate::error::Result;

    pub fn register() -> Result<()> {
        Ok(())
    }

    pub fn light_fence() {
        fence(SeqCst);
    }

    pub fn heavy_fence() -> Result<()> {
        fence(SeqCst);
        Ok(())
    }
}

/// Checks `body` with each thread interrupted in every way, up to `preemptions` times in a run.
/// `LOOM_MAX_PREEMPTIONS` goes deeper, at some twenty times the cost for each one more.
#[cfg(all(test, loom))]
pub fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(body);
}
