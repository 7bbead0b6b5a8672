//! Resting a thread that polls.

use std::thread;
use std::time::{Duration, Instant};

/// Spins just after work, then shares the core, then sleeps between polls.
pub(super) struct Pace {
    last_work: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { last_work: Instant::now() }
    }

    /// Call after each poll. It does not sleep if `is_transferring`, since a transfer moves only
    /// while it is polled. Unparking the thread ends a sleep.
    #[inline]
    pub fn rest(&mut self, worked: bool, is_transferring: bool, now: Instant) {
        if worked {
            self.last_work = now;
            return;
        }
        if is_transferring {
            self.last_work = self.last_work.max(now - Duration::from_micros(20));
        }
        let idle = now.saturating_duration_since(self.last_work);
        let nap = Duration::from_micros(if idle.as_secs() == 0 { 100 } else { 1000 });
        sentinel_host::pause(idle, || thread::park_timeout(nap));
    }
}

/// Polls `attempt` until it gives a value or `timeout` has passed.
pub(super) fn poll_for<T>(timeout: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    attempt().or_else(|| {
        let mut pace = Pace::new();
        let start = pace.last_work;
        loop {
            let now = Instant::now();
            if now - start >= timeout {
                return None;
            }
            pace.rest(false, false, now);
            if let Some(value) = attempt() {
                return Some(value);
            }
        }
    })
}
