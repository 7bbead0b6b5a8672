//! Waiting that spins briefly and then stops burning the core.

use std::thread;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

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

/// Rests a polling thread that has found nothing for `idle`: not at all for 20 µs, then by yielding
/// the core, and after 1 ms by calling `sleep`, whose result it gives.
#[inline]
pub fn pause<R>(idle: Duration, sleep: impl FnOnce() -> R) -> Option<R> {
    if (YIELD_AFTER..SLEEP_AFTER).contains(&idle) {
        thread::yield_now();
    }
    (idle >= SLEEP_AFTER).then(sleep)
}

/// A sleep that adds little to a wait that has lasted `waited`.
pub fn nap(waited: Duration) -> Duration {
    LONGEST_SLEEP.min(waited / 32)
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
        pause(waited, || thread::sleep(nap(waited)));
        waited = start.elapsed();
    }
}
