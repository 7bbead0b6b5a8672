//! The queues that a bus has made so far.

use std::sync::{Arc, OnceLock};

use sentinel_kernel::internal::HandlerInfo;
use sentinel_kernel::wire::{MAX_QUEUES, QueueEntry};

use super::queue::{Handlers, QueueState};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::heap::Heap;

/// A list that only grows, and that is read with no lock.
pub struct Queues {
    list: [OnceLock<Arc<QueueState>>; MAX_QUEUES],
    handlers: Handlers,
}

impl Queues {
    pub fn new(handlers: &[HandlerInfo]) -> Self {
        let opcode = |handler: &HandlerInfo| handler.control.opcode() as usize;
        let mut by_opcode = vec![None; handlers.iter().map(opcode).max().unwrap_or(0) + 1];
        handlers.iter().for_each(|handler| by_opcode[opcode(handler)] = Some(*handler));
        Self { list: Default::default(), handlers: by_opcode.into() }
    }

    #[inline]
    pub fn get(&self, index: usize) -> &QueueState {
        self.list[index].get().expect("indices come from queues in the list")
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<QueueState>> {
        self.list.iter().map_while(OnceLock::get)
    }

    /// Whether any has commands that have not completed.
    pub fn has_work(&self) -> bool {
        self.iter().any(|queue| queue.completed() < queue.head())
    }

    /// Makes another, which is listed once `announce` has had its index and entry. Calls must not overlap.
    pub fn add(
        &self,
        heap: &Heap,
        config: &Config,
        announce: impl FnOnce(usize, &QueueEntry) -> Result<()>,
    ) -> Result<&Arc<QueueState>> {
        let index = self.iter().count();
        let place = self.list.get(index).ok_or(Error::TooManyQueues)?;
        let (queue, entry) = QueueState::new(heap, config, index, Arc::clone(&self.handlers))?;
        announce(index, &entry)?;
        Ok(place.get_or_init(|| Arc::new(queue)))
    }
}
