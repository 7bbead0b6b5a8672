//! A bus's state and statistics, all read from words that it keeps anyway.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::DeviceInfo;
use crate::error::Result;
use crate::residency::ResidentKernel;

/// A snapshot of a bus's counters, over all its queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Commands that have finished, well or badly.
    pub processed: u64,
    /// Commands that have failed.
    pub errors: u64,
    /// Commands that have been submitted and have not finished.
    pub pending: u64,
    /// How long the first queue's latest batch took on the device, from shared memory to completion.
    pub last_dispatch: Duration,
    /// The packets in that batch.
    pub last_batch: u32,
    /// Kernel launches so far.
    pub launches: u64,
    /// The time since the bus was opened.
    pub uptime: Duration,
}

/// Watches a bus from any thread.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<ResidentKernel>);

impl Monitor {
    /// The bus's counters.
    pub fn stats(&self) -> Stats {
        let last_batch = self.0.queues.get(0).status.last_batch.load();
        let mut stats = Stats {
            last_dispatch: Duration::from_nanos(last_batch >> 16),
            last_batch: last_batch as u32 & 0xffff,
            launches: self.0.launches(),
            uptime: self.0.opened.elapsed(),
            ..Stats::default()
        };
        for queue in self.0.queues.iter() {
            let (processed, pending) = queue.commands();
            stats.processed += processed;
            stats.pending += pending;
            stats.errors += queue.status.progress.errors.acquire();
        }
        stats
    }

    /// Whether the kernel is on the device or on its way there, and not parked.
    pub fn is_running(&self) -> bool {
        !self.0.is_parked() && self.check().is_ok()
    }

    /// Fails if the bus can run no more commands, after a GPU fault or a device reset, in a forked
    /// child, or once it is closed.
    pub fn check(&self) -> Result<()> {
        self.0.check()
    }

    /// The device that the bus is on.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.info
    }
}
