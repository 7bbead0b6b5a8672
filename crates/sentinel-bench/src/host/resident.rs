//! `resident.*`: what bounded residency costs the bus and its neighbours.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::Residency;

use super::bus::Writer;
use super::run::Run;
use super::timing::{Samples, spin_until, timed};

pub fn measure(run: &mut Run) -> Result<()> {
    let default = paced(run, Residency::default(), Duration::from_millis(1), run.scaled(2000))?;
    run.record("resident.paced_1khz.p50_us", default.micros(0.5));
    let warm = paced(run, Residency::WARM, Duration::from_micros(100), run.scaled(100_000))?;
    run.record("resident.warm.p999_us", warm.micros(0.999));

    let mut writer = Writer::open(run, Residency::default())?;
    let wakes = (1..=run.scaled(300) as u32).map(|value| {
        while writer.bus.is_running() {}
        // By now the supervisor has gone to sleep too.
        spin_until(Instant::now() + Duration::from_millis(2));
        ensure!(!writer.bus.is_running(), "an idle bus did not stay parked");
        timed(|| writer.trip(value))
    });
    let wakes = wakes.collect::<Result<Samples>>()?;
    run.record("resident.wake.p50_us", wakes.micros(0.5));
    writer.check()?;

    #[cfg(feature = "cuda")]
    if run.on_gpu() {
        super::neighbour::measure(run)?;
    }
    Ok(())
}

fn paced(run: &Run, residency: Residency, period: Duration, count: usize) -> Result<Samples> {
    let mut writer = Writer::open(run, residency)?;
    let times = writer.paced(period, count)?;
    writer.check().map(|()| times)
}
