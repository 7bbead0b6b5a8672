//! How things are timed.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Times, sorted.
pub struct Samples(Vec<Duration>);

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times: Vec<_> = times.into_iter().collect();
        times.sort_unstable();
        Self(times)
    }
}

impl Samples {
    /// The time in microseconds that `fraction` of the samples do not exceed.
    ///
    /// # Panics
    ///
    /// If there are no samples.
    pub fn micros(&self, fraction: f64) -> f64 {
        let rank = (fraction * self.0.len() as f64).ceil() as usize;
        self.0[rank.clamp(1, self.0.len()) - 1].as_secs_f64() * 1e6
    }
}

/// Busy-waits, which is more exact than sleeping.
pub fn spin_until(time: Instant) {
    while Instant::now() < time {}
}

/// How long `f` takes.
pub fn timed(f: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    f()?;
    Ok(start.elapsed())
}

/// Waits for 2 to 5 µs, so that round trips cannot lock on to the phase of the GPU's polling.
pub fn random_pause() {
    spin_until(Instant::now() + Duration::from_nanos(fastrand::u64(2000..5000)));
}

/// Times `count` calls, numbered from 1 and each after a pause, and keeps all but the first tenth.
pub fn round_trips(count: usize, mut trip: impl FnMut(u32) -> Result<()>) -> Result<Samples> {
    let mut times = Vec::with_capacity(count);
    for round in 1..=count as u32 {
        random_pause();
        times.push(timed(|| trip(round))?);
    }
    Ok(times.drain(count / 10..).collect())
}

/// The median over `repeats` of the time that `measure` gives, in nanoseconds for each of `operations`.
pub fn median_ns(
    repeats: usize,
    operations: usize,
    mut measure: impl FnMut() -> Result<Duration>,
) -> Result<f64> {
    let samples = (0..repeats).map(|_| measure()).collect::<Result<Samples>>()?;
    Ok(samples.micros(0.5) * 1e3 / operations as f64)
}
