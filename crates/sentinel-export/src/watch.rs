//! What any thread can ask of the bus.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use sentinel_host::{Error, FENCES, Fence, Monitor};

use crate::status::{Status, code, fail};
use crate::{SC_ERR_INVALID_FENCE, SC_ERR_KERNEL_DEAD, SC_ERR_TIMEOUT, ScStats};

/// How often a wait looks at whether the bus has stopped.
const LAP: Duration = Duration::from_millis(250);
/// How often it looks for a fence that no command has named yet.
const NAP: Duration = Duration::from_micros(20);

pub struct Watch {
    monitor: Monitor,
    /// Each is made by the first command that signals it, since it takes memory as the ring does.
    fences: [OnceLock<Fence>; FENCES],
    pub launched: OnceLock<Instant>,
    /// Commands that wait for the launch.
    pub held: AtomicU32,
    /// Whether `SC_OP_SHUTDOWN` is in the ring, or has been.
    pub stopping: AtomicBool,
    /// Whether a fence has been looked at since the last signal was submitted.
    pub awaited: AtomicBool,
}

impl Watch {
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor,
            fences: [const { OnceLock::new() }; FENCES],
            launched: OnceLock::new(),
            held: 0.into(),
            stopping: false.into(),
            awaited: false.into(),
        }
    }

    #[inline(always)]
    pub fn fence(&self, id: u32) -> Status<&OnceLock<Fence>> {
        let invalid = || fail(SC_ERR_INVALID_FENCE, Error::NoSuchFence(id as usize));
        self.fences.get(id as usize).ok_or_else(invalid)
    }

    pub fn fence_value(&self, id: u32) -> u64 {
        self.awaited.store(true, Relaxed);
        let fence = self.fences.get(id as usize).and_then(OnceLock::get);
        fence.map_or(0, Fence::value)
    }

    pub fn wait_fence(&self, id: u32, expected: u64, timeout: Duration) -> Status {
        self.awaited.store(true, Relaxed);
        let (fence, start) = (self.fence(id)?, Instant::now());
        let mut left = timeout;
        loop {
            match fence.get().map(|fence| fence.wait(expected, left.min(LAP))) {
                Some(Err(Error::Timeout(_))) => {}
                Some(outcome) => return outcome.map_err(code),
                None if expected == 0 => return Ok(()),
                None => thread::sleep(NAP),
            }
            // In this order, since the last command may raise the fence.
            let (stopped, value) = (self.has_stopped(), self.fence_value(id));
            left = timeout.saturating_sub(start.elapsed());
            let (status, why) = match (stopped, left) {
                _ if value >= expected => return Ok(()),
                (true, _) => (SC_ERR_KERNEL_DEAD, "the bus has stopped"),
                (_, Duration::ZERO) if self.launched.get().is_none() => {
                    (SC_ERR_TIMEOUT, "sc_launch has not been called")
                }
                (_, Duration::ZERO) => (SC_ERR_TIMEOUT, "the time is up"),
                _ => continue,
            };
            return Err(fail(
                status,
                format_args!("fence {id} is at {value}, not {expected}, and {why}"),
            ));
        }
    }

    pub fn pending(&self) -> u32 {
        self.held.load(Acquire) + self.monitor.stats().pending as u32
    }

    /// Fails if the bus can run no more commands.
    pub fn check(&self) -> Result<(), Error> {
        self.monitor.check()
    }

    fn has_stopped(&self) -> bool {
        self.check().is_err() || self.stopping.load(Acquire) && self.pending() == 0
    }

    pub fn is_running(&self) -> bool {
        self.launched.get().is_some() && !self.has_stopped()
    }

    pub fn stats(&self) -> ScStats {
        let stats = self.monitor.stats();
        let batch_ns = stats.last_dispatch.as_nanos() as u64;
        ScStats {
            commands_processed: stats.processed,
            commands_errors: stats.errors,
            last_dispatch_ns: batch_ns.div_ceil(stats.last_batch.max(1).into()),
            kernel_uptime_ns: self
                .launched
                .get()
                .map_or(0, |time| time.elapsed().as_nanos() as u64),
        }
    }
}
