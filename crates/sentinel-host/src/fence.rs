//! Named fences.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::channel::Channel;
use crate::shared::Shared;
use crate::tally::Tally;
use crate::{Error, Result};

/// The number of fences on a bus.
pub const FENCES: usize = 256;

/// Each fence's queue and signals, from its first use on.
pub struct Fences(Box<[OnceLock<Signals>]>);

/// A queue's index, and a fence's signals on it.
type Signals = (usize, Arc<Tally>);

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
    pub(crate) shared: Arc<Shared>,
    pub(crate) queue: usize,
    pub(crate) signals: Arc<Tally>,
}

impl Fence {
    /// Fence `id`, which becomes `queue`'s if it is nobody's.
    pub(crate) fn claim(shared: &Arc<Shared>, id: usize, queue: usize) -> Result<Self> {
        let slot = shared.fences.0.get(id).ok_or(Error::NoSuchFence(id))?;
        let (owner, signals) =
            slot.get_or_init(|| (queue, Arc::new(Tally::new(shared.config.capacity))));
        if *owner != queue {
            return Err(Error::NotOurs("fence"));
        }
        Ok(Self { shared: Arc::clone(shared), queue, signals: Arc::clone(signals) })
    }

    #[inline]
    fn channel(&self) -> &Channel {
        self.shared.channel(self.queue)
    }

    /// The signals that have been reached.
    #[inline]
    pub fn value(&self) -> u64 {
        let channel = self.channel();
        self.signals.reached(|| channel.completed()).1
    }

    /// Waits until the value is at least `value`. The signal need not have been submitted yet.
    #[inline]
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        let channel = self.channel();
        self.shared.wait_until(timeout, || {
            value == 0 || self.signals.has_reached(value, || channel.completed())
        })
    }
}
