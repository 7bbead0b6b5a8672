//! `corners.*`: work that the bus was not tuned for.
//!
//! A row whose name starts with `plain.` does the same work without a bus: through the driver on a
//! GPU, and with the standard library beside the CPU backend.

mod buffers;
mod opening;
mod plain;
mod table;
mod waits;

use std::time::{Duration, Instant};

use anyhow::Result;
use sentinel_bench::{Group, Run, Samples, TIMEOUT, timed};

/// The one group.
pub const GROUPS: &[Group] = &[Group { name: "corners", measure }];

fn measure(run: &mut Run) -> Result<()> {
    let plain = plain::on(run)?;
    opening::measure(run, &*plain)?;
    table::measure(run)?;
    buffers::measure(run, &*plain)?;
    waits::measure(run)
}

/// Records the median microseconds of `work`, which is given a number from 1 up, and returns the last.
///
/// The work may take a microsecond or a second, so it is repeated for a time, and at least thrice.
fn record(run: &mut Run, row: String, mut work: impl FnMut(u32) -> Result<()>) -> Result<u32> {
    const ENOUGH: Duration = Duration::from_millis(40);
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || start.elapsed() < ENOUGH {
        times.push(timed(|| work(times.len() as u32 + 1))?);
    }
    let rounds = times.len() as u32;
    run.record(row.leak(), times.into_iter().collect::<Samples>().micros(0.5));
    Ok(rounds)
}
