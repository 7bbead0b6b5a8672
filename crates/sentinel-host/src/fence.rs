//! Named fences.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::limits::FENCES;
use crate::residency::ResidentKernel;
use crate::state::{FenceCounter, QueueState};

/// Each fence's queue and signals, from its first use on.
pub struct Fences(Box<[OnceLock<Signals>]>);

/// A queue's index, and a fence's signals on it.
type Signals = (usize, Arc<FenceCounter>);

impl Default for Fences {
    fn default() -> Self {
        Self((0..FENCES).map(|_| OnceLock::new()).collect())
    }
}

/// A counter that starts at 0, and rises by one as each [`signal`](crate::Queue::signal) is reached.
///
/// It belongs to one queue, and any thread can read it. It says that commands have finished, not
/// that they succeeded.
#[derive(Clone)]
pub struct Fence {
    pub(crate) kernel: Arc<ResidentKernel>,
    pub(crate) queue: usize,
    pub(crate) signals: Arc<FenceCounter>,
}

impl Fences {
    /// Fence `id`, which becomes `queue`'s if it is nobody's.
    pub fn claim(&self, kernel: &Arc<ResidentKernel>, id: usize, queue: usize) -> Result<Fence> {
        kernel.heap.process.check()?;
        let slot = self.0.get(id).ok_or(Error::NoSuchFence(id))?;
        let (owner, signals) =
            slot.get_or_init(|| (queue, Arc::new(FenceCounter::new(kernel.config.capacity))));
        if *owner != queue {
            return Err(Error::NotOurs("fence"));
        }
        Ok(Fence { kernel: Arc::clone(kernel), queue, signals: Arc::clone(signals) })
    }
}

impl Fence {
    #[inline]
    fn queue(&self) -> &QueueState {
        self.kernel.queues.get(self.queue)
    }

    /// The signals that have been reached.
    #[inline]
    pub fn value(&self) -> u64 {
        let queue = self.queue();
        self.signals.reached(|| queue.completed()).1
    }

    /// Waits until the value is at least `value`. The signal need not have been submitted yet.
    #[inline]
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        let queue = self.queue();
        self.kernel.wait_until(timeout, || {
            value == 0 || self.signals.has_reached(value, || queue.completed())
        })
    }
}
