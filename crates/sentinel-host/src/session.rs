//! What the queues of an open bus have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sentinel_kernel::wire::MAX_QUEUES;

use crate::buffer::Pool;
use crate::error::{Error, Result};
use crate::fence::Fences;
use crate::os::lock;
use crate::residency::{ResidentKernel, Supervisor};
use crate::state::QueueState;

/// Dropping the last share closes the bus.
pub struct Session {
    pub supervisor: Supervisor,
    pub pool: Arc<Pool>,
    pub fences: Fences,
    taking: Mutex<()>,
}

impl Session {
    pub fn start(kernel: ResidentKernel) -> Result<Self> {
        let kernel = Arc::new(kernel);
        Ok(Self {
            supervisor: Supervisor::start(Arc::clone(&kernel))?,
            pool: Arc::new(Pool::new(kernel)),
            fences: Fences::default(),
            taking: Mutex::new(()),
        })
    }

    /// Gives a queue that nobody has. One with a failure is kept for those who will ask about it.
    #[allow(unsafe_code)]
    pub fn take_queue(&self) -> Result<Arc<QueueState>> {
        let kernel = &*self.pool.kernel;
        let ResidentKernel { queues, heap, config, context, .. } = kernel;
        heap.process.check()?;
        let _taking = lock(&self.taking);
        // With room for a new queue, there is no need to wait for an old one.
        let has_room = queues.iter().count() < MAX_QUEUES;
        let timeout = if has_room { Duration::ZERO } else { config.timeout };
        let mut dropped: Vec<_> = queues.iter().filter(|queue| queue.is_dropped()).collect();
        dropped.sort_by_cached_key(|queue| queue.head() - queue.completed());
        let mut refusal = Error::TooManyQueues;
        for queue in dropped {
            match kernel.wait_for(queue, queue.head(), timeout) {
                Ok(()) => {
                    queue.taken.store(true, Relaxed);
                    return Ok(Arc::clone(queue));
                }
                Err(error @ Error::Failed(_)) => refusal = error,
                Err(error) if !has_room => return Err(error),
                Err(_) => break,
            }
        }
        if !has_room {
            return Err(refusal);
        }
        // SAFETY: a launch counts only the queues that are listed.
        let queue = queues
            .add(heap, config, |index, entry| unsafe { context.write_queue(heap, index, entry) })?;
        // The running launch does not serve it.
        kernel.retire();
        Ok(Arc::clone(queue))
    }
}
