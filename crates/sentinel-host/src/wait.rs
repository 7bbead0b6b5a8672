//! Waiting that spins briefly and then stops burning the core.

use std::thread;
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::shared::Shared;
use crate::{Error, Result};

/// Looks before the first at the clock: a few microseconds, or about one round trip.
const FIRST_SPINS: u32 = 4096;
/// Looks between two at the clock.
const SPINS: u32 = 256;
/// After this long, other threads get the core between looks.
const YIELD_AFTER: Duration = Duration::from_micros(20);
/// After this long, the waiter sleeps between looks, for a part of its wait so far. A sleep
/// overruns by about 60 µs, which is little beside this.
const SLEEP_AFTER: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Spins for about one round trip. There is no `pause`, which would add to the latency.
#[inline(always)]
pub fn spin(mut ready: impl FnMut() -> bool) -> bool {
    (0..FIRST_SPINS).any(|_| ready())
}

/// Gives up the core as suits a wait that has lasted `waited`.
pub fn pause(waited: Duration, sleep: impl FnOnce(Duration)) {
    if waited >= SLEEP_AFTER {
        sleep(LONGEST_SLEEP.min(waited / 32));
    } else if waited >= YIELD_AFTER {
        thread::yield_now();
    }
}

/// Waits until `ready`, calling `tend` now and then, which may end the wait with an error.
pub fn poll(
    timeout: Duration,
    mut ready: impl FnMut() -> bool,
    mut tend: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (start, mut waited) = (Instant::now(), Duration::ZERO);
    loop {
        let outcome = tend();
        if (0..if waited < SLEEP_AFTER { SPINS } else { 1 }).any(|_| ready()) {
            return Ok(());
        }
        outcome?;
        if waited >= timeout {
            return Err(Error::Timeout(timeout));
        }
        pause(waited, thread::sleep);
        waited = start.elapsed();
    }
}

impl Shared {
    /// Waits for something that the kernel will do.
    #[inline(always)]
    pub fn wait_until(&self, timeout: Duration, ready: impl Fn() -> bool) -> Result<()> {
        if ready() || !timeout.is_zero() && spin(&ready) {
            Ok(())
        } else {
            self.wait_long(timeout, &ready)
        }
    }

    #[cold]
    fn wait_long(&self, timeout: Duration, ready: &dyn Fn() -> bool) -> Result<()> {
        // The supervisor would relaunch too, but up to a tick later.
        poll(timeout, ready, || {
            if self.is_parked() && self.has_work() {
                self.alive().and_then(|()| self.wake())
            } else {
                self.alive()
            }
        })
    }

    /// Waits until a queue has completed `position`, and fails if a command before that has.
    #[inline(always)]
    pub fn wait_for(&self, channel: &Channel, position: u64, timeout: Duration) -> Result<()> {
        channel.note_wait(position);
        self.wait_until(timeout, || channel.completed() >= position)?;
        self.outcome(channel, position)
    }

    /// Waits until each queue is past the waits that it has been sent, which look for failures only
    /// when they are reached.
    pub fn wait_for_waits(&self, timeout: Duration) -> Result<()> {
        let waits: Vec<_> =
            self.channels().map(|channel| (channel, channel.overhead.marks())).collect();
        self.wait_until(timeout, || {
            waits.iter().all(|(channel, marks)| {
                channel.overhead.has_reached(*marks, || channel.completed())
            })
        })
    }

    /// Fails if a command before `position`, which has completed, did.
    #[inline(always)]
    pub fn outcome(&self, channel: &Channel, position: u64) -> Result<()> {
        if channel.status.failed_before(position) {
            Err(Error::Failed(Box::new(channel.failure(&self.handlers))))
        } else {
            Ok(())
        }
    }
}
