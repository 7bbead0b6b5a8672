//! Lends the heap's memory to buffers, and takes it back once their commands have finished.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::tracker::Tracker;
use crate::error::{Error, Result};
use crate::heap::Region;
use crate::memory::Memory;
use crate::os::lock;
use crate::residency::ResidentKernel;

/// Before it takes more from the driver, the pool waits until dropped buffers that are still in use
/// hold less than this.
const BACKLOG: usize = 1 << 30;
/// How long a free waits for a running command, before it gives up.
const PATIENCE: Duration = Duration::from_millis(100);

/// A buffer's share of a region, and its uses.
pub struct Lease {
    pub region: Arc<Region>,
    pub tracker: Box<Tracker>,
    pub bytes: usize,
}

pub struct Pool {
    pub kernel: Arc<ResidentKernel>,
    dropped: Mutex<Dropped>,
}

/// The leases of dropped buffers that commands may still be using.
#[derive(Default)]
struct Dropped {
    leases: VecDeque<Lease>,
    bytes: usize,
}

impl Pool {
    pub fn new(kernel: Arc<ResidentKernel>) -> Self {
        Self { kernel, dropped: Mutex::default() }
    }

    /// A region of at least `bytes`, with any contents, that no command is using.
    pub fn allocate(&self, memory: Memory, bytes: usize) -> Result<Region> {
        let (kernel, exhausted) = (&*self.kernel, || Error::OutOfMemory { memory, bytes });
        kernel.heap.process.check()?;
        let attempt = |patience: usize, may_grow: bool| {
            let backlog = self.reclaim(&mut lock(&self.dropped), patience);
            match kernel.heap.reuse(memory, bytes) {
                None if may_grow || backlog < BACKLOG => kernel.heap.grow(memory, bytes),
                reused => reused.ok_or_else(exhausted),
            }
        };
        // A command that outlasts the timeout keeps its memory, and the rest may be enough.
        let wait_for_backlog_below = |limit: usize| {
            let is_below = || self.reclaim(&mut lock(&self.dropped), 1) < limit;
            let _ = kernel.wait_until(kernel.config.timeout, is_below);
        };
        let region = attempt(1, false)
            .or_else(|_| {
                wait_for_backlog_below(BACKLOG);
                attempt(usize::MAX, true)
            })
            .or_else(|_| {
                wait_for_backlog_below(1);
                self.trim();
                attempt(usize::MAX, true)
            });
        region.map_err(
            |error| if matches!(error, Error::OutOfMemory { .. }) { exhausted() } else { error },
        )
    }

    /// Takes back a dropped buffer's memory, for use once its commands have finished.
    pub fn take_back(&self, lease: Lease) {
        if self.kernel.heap.process.is_current() {
            let (mut dropped, region) = (lock(&self.dropped), *lease.region);
            dropped.bytes += lease.bytes;
            dropped.leases.push_front(lease);
            self.reclaim(&mut dropped, 2);
            drop(dropped);
            self.free(self.kernel.heap.take_excess(region));
        }
    }

    /// Gives every free large region back to the driver.
    pub fn trim(&self) {
        if self.kernel.heap.process.is_current() {
            self.reclaim(&mut lock(&self.dropped), usize::MAX);
            self.free(self.kernel.heap.take_all());
        }
    }

    /// Releases leases until `patience` of them have been found busy, and gives the bytes of the rest.
    fn reclaim(&self, dropped: &mut Dropped, patience: usize) -> usize {
        let mut patience = patience.min(dropped.leases.len());
        while patience > 0
            && let Some(lease) = dropped.leases.pop_front()
        {
            if !lease.tracker.is_idle(&self.kernel.queues) {
                dropped.leases.push_back(lease);
                patience -= 1;
                continue;
            }
            dropped.bytes -= lease.bytes;
            if let Some(region) = Arc::into_inner(lease.region) {
                self.kernel.heap.release(region);
            }
        }
        dropped.bytes
    }

    /// Frees regions that were taken out of the heap, or puts them back if a long command is in the way.
    #[allow(unsafe_code)]
    fn free(&self, mut regions: Vec<Region>) {
        if regions.is_empty() {
            return;
        }
        let heap = &self.kernel.heap;
        // SAFETY: both callers took them out.
        let free = || regions.drain(..).for_each(|region| unsafe { heap.free(region) });
        let _ = self.kernel.while_parked(PATIENCE, free);
        regions.into_iter().for_each(|region| heap.release(region));
    }
}
