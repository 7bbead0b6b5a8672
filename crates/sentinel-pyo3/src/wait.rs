//! Waits that let other threads run, and heed Ctrl-C.

use std::thread;
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use sentinel_host::{Error, Result, pause};

/// A wait keeps the GIL for this long. Getting it back from a busy thread would take 5 ms.
const WITH_GIL: Duration = Duration::from_micros(20);
/// The time between two looks at the signals.
const SLICE: Duration = Duration::from_millis(25);
pub(crate) const NAP: Duration = Duration::from_micros(100);

/// A timeout as Python gives it.
pub fn seconds(seconds: Option<f64>, default: Duration) -> PyResult<Duration> {
    match seconds {
        None => Ok(default),
        Some(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        Some(seconds) => {
            Err(PyValueError::new_err(format!("a timeout cannot be {seconds} seconds")))
        }
    }
}

/// Calls `attempt` with short timeouts, until it gives something else than a timeout or `timeout` is
/// used up. The outer error is a signal's.
#[inline]
pub fn in_slices<T: Send>(
    py: Python<'_>,
    timeout: Duration,
    attempt: impl Fn(Duration) -> Result<T> + Sync,
) -> PyResult<Result<T>> {
    let (mut outcome, mut waited) = (attempt(timeout.min(WITH_GIL)), WITH_GIL);
    while let Err(Error::Timeout(_)) = outcome {
        if waited >= timeout {
            return Ok(Err(Error::Timeout(timeout)));
        }
        let start = Instant::now();
        py.check_signals()?;
        outcome = py.detach(|| attempt(SLICE.min(timeout - waited)));
        waited += start.elapsed();
    }
    Ok(outcome)
}

/// The pauses between attempts at something that cannot be waited for.
pub struct Retry {
    timeout: Duration,
    start: Option<Instant>,
}

impl Retry {
    /// Reads no clock until the first pause.
    #[inline]
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, start: None }
    }

    /// Pauses. Raises once the time is up.
    pub fn pause(&mut self, py: Python<'_>) -> PyResult<()> {
        let waited = self.start.get_or_insert_with(Instant::now).elapsed();
        if waited >= self.timeout {
            return Err(crate::error::raise(Error::Timeout(self.timeout)));
        }
        if waited >= WITH_GIL {
            py.detach(|| pause(waited, || thread::sleep(NAP)));
        }
        py.check_signals()
    }
}
