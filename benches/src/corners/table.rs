//! Commands to a table of 100 handlers. Their peers are the `launch.*` and `graph.*` rows.

use anyhow::{Result, ensure};
use sentinel_bench::{Run, median_ns, round_trips, timed};
use sentinel_host::Bus;

use super::TIMEOUT;
use sentinel_hundred::{Hundred, stir, submit};

pub fn measure(run: &mut Run) -> Result<()> {
    let mut bus = Bus::<Hundred>::open_with(run.config.clone())?;
    let (mut word, mut expected) = (bus.upload(&[1])?, 1);
    let mut send_and_wait = |handlers: &[u32]| {
        for &n in handlers {
            submit(&mut bus, n, word.write())?;
            expected = stir(expected, n);
        }
        Ok(bus.finish(TIMEOUT)?)
    };

    let trips = round_trips(run.scaled(20_000), |round| send_and_wait(&[round * 37 % 100]))?;
    run.record("corners.table_100.round_trip.us", trips.micros(0.5));
    let (count, mut random) = (run.scaled(100_000), fastrand::Rng::with_seed(1));
    for (row, handlers) in [
        ("corners.table_100.one_handler.ns_per_op", vec![50; count]),
        (
            "corners.table_100.any_handler.ns_per_op",
            (0..count).map(|_| random.u32(..100)).collect(),
        ),
    ] {
        run.record(row, median_ns(5, count, || timed(|| send_and_wait(&handlers)))?);
    }
    ensure!(word.to_vec()? == [expected], "a command reached the wrong handler");
    Ok(())
}
