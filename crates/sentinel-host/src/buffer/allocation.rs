//! A buffer's claim on memory, whatever its type.

use std::sync::Arc;

use super::pool::{Lease, Pool};
use super::tracker::Tracker;
use crate::error::Result;
use crate::heap::Region;
use crate::memory::Memory;
use crate::residency::ResidentKernel;

pub struct Allocation {
    pub address: u64,
    /// Taken only when it is dropped.
    lease: Option<Lease>,
    pub pool: Arc<Pool>,
}

impl Allocation {
    /// Memory with any contents.
    pub fn new(pool: &Arc<Pool>, memory: Memory, bytes: usize) -> Result<Self> {
        let region = pool.allocate(memory, bytes)?;
        Ok(Self::within(pool, Arc::new(region), region.address, bytes))
    }

    /// A part of this that knows nothing of its uses, to take its place.
    pub fn part(&self, address: u64, bytes: usize) -> Self {
        Self::within(&self.pool, Arc::clone(&self.lease().region), address, bytes)
    }

    fn within(pool: &Arc<Pool>, region: Arc<Region>, address: u64, bytes: usize) -> Self {
        let tracker = Tracker::new(&pool.kernel.queues, region.memory);
        let lease = Some(Lease { region, tracker, bytes });
        Self { address, lease, pool: Arc::clone(pool) }
    }

    #[inline(always)]
    fn lease(&self) -> &Lease {
        self.lease.as_ref().expect("only taken on drop")
    }

    #[inline(always)]
    pub fn tracker(&self) -> &Tracker {
        &self.lease().tracker
    }

    #[inline(always)]
    pub fn kernel(&self) -> &ResidentKernel {
        &self.pool.kernel
    }

    pub fn memory(&self) -> Memory {
        self.lease().region.memory
    }

    /// Waits until the host may read or write the memory. Fails if what it holds follows a failure.
    #[inline]
    pub fn wait(&self, writes: bool) -> Result<()> {
        let kernel = self.kernel();
        kernel.heap.process.check()?;
        self.tracker().conflicts(writes).try_for_each(|(queue, position)| {
            kernel.wait_for(kernel.queues.get(queue), position, kernel.config.timeout)
        })
    }

    /// Waits until the host may write, as it then will to `bytes` of the memory.
    #[inline]
    pub fn wait_to_write(&self, bytes: usize) -> Result<()> {
        self.wait(true)?;
        let Lease { region, tracker, bytes: all } = self.lease();
        tracker.supersede(&self.kernel().queues);
        if region.memory == Memory::Pinned && bytes > 0 {
            tracker.host_writes.note(bytes == *all);
        }
        Ok(())
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.pool.take_back(lease);
        }
    }
}
