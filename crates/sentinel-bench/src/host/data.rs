//! `data.*`: from new values in an ordinary slice to the host's reading of a block handler's results.

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Memory};
use sentinel_kernel::Out;

use super::run::{Run, TIMEOUT};
use super::timing::{Samples, round_trips};
use crate::handlers::{Increment, Timed};

pub fn measure(run: &mut Run) -> Result<()> {
    let (mut bus, count) = (run.open(|_| {})?, run.scaled(100_000));
    run.record("data.trip_64b.p50_us", trips(&mut bus, count, 64)?.micros(0.5));
    let kibibyte = trips(&mut bus, count, 1 << 10)?;
    run.record("data.trip_1k.p50_us", kibibyte.micros(0.5));
    run.record("data.trip_1k.p99_us", kibibyte.micros(0.99));
    run.record("data.trip_4k.p50_us", trips(&mut bus, count, 4 << 10)?.micros(0.5));
    run.record("data.trip_16k.p50_us", trips(&mut bus, count / 4, 16 << 10)?.micros(0.5));
    drop(bus);
    let mut bus = run.open(|config| config.ring = Some(Memory::Pinned))?;
    run.record("data.trip_1k_host_ring.p50_us", trips(&mut bus, count, 1 << 10)?.micros(0.5));
    Ok(())
}

fn trips(bus: &mut Bus<Timed>, count: usize, bytes: usize) -> Result<Samples> {
    let mut words = vec![0; bytes / 4];
    round_trips(count, |round| {
        words.iter_mut().zip(7 * round..).for_each(|(word, value)| *word = value);
        let command = Increment { words: &words, answers: Out::new(words.len()) };
        let answers = bus.request(command)?.wait(TIMEOUT)?;
        let wrong = answers.iter().zip(&words).fold(0, |wrong, (a, word)| wrong | a ^ (word + 1));
        ensure!(wrong == 0 && answers.len() == words.len(), "a result was wrong");
        Ok(())
    })
}
