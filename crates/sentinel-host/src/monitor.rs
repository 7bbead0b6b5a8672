//! A bus's state and statistics, all read from words that it keeps anyway.

use std::sync::Arc;
use std::time::Duration;

use crate::shared::Shared;
use crate::{DeviceInfo, Result};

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
pub struct Monitor(pub(crate) Arc<Shared>);

impl Monitor {
    /// The bus's counters.
    pub fn stats(&self) -> Stats {
        let last_batch = self.0.channel(0).status.last_batch.load();
        let mut stats = Stats {
            last_dispatch: Duration::from_nanos(last_batch >> 16),
            last_batch: last_batch as u32 & 0xffff,
            launches: self.0.handshake.launched(),
            uptime: self.0.opened.elapsed(),
            ..Stats::default()
        };
        for channel in self.0.channels() {
            let (processed, pending) = channel.commands();
            stats.processed += processed;
            stats.pending += pending;
            stats.errors += channel.status.progress.errors.acquire();
        }
        stats
    }

    /// Whether the kernel is on the device or on its way there, and not parked.
    pub fn is_running(&self) -> bool {
        !self.0.is_parked() && self.check().is_ok()
    }

    /// Fails if the bus can run no more commands, after a GPU fault or once it is closed.
    pub fn check(&self) -> Result<()> {
        self.0.alive()
    }

    /// The device that the bus is on.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.info
    }
}
