//! Dependent commands drawn at random from four handlers, in any scope.

use anyhow::{Result, ensure};
use sentinel_bench::{TIMEOUT, median_ns, timed};
use sentinel_host::{Buffer, Bus, Ticket};
use sentinel_kernel::Table;
use sentinel_work::mix;

pub const REPEATS: usize = 5;

pub fn ramp(len: usize) -> Vec<f32> {
    (0..len).map(|i| (i % 251) as f32).collect()
}

/// Times one of `count` steps on two vectors, each of which is in turn computed from the other.
/// `submit` takes the number of a handler, its argument, its input and its output.
pub fn step_ns<T: Table>(
    bus: &mut Bus<T>,
    len: usize,
    count: usize,
    submit: impl Fn(
        &mut Bus<T>,
        u32,
        f32,
        &Buffer<f32>,
        &mut Buffer<f32>,
    ) -> sentinel_host::Result<Ticket>,
) -> Result<f64> {
    let mut random = fastrand::Rng::with_seed(1);
    let steps: Vec<_> = (0..count).map(|_| (random.u32(..4), random.f32() / 2.0)).collect();
    let mut run = |steps: &[(u32, f32)]| {
        let (mut x, mut y) = (bus.upload(&ramp(len))?, bus.upload(&ramp(len))?);
        let time = timed(|| {
            for &(handler, a) in steps {
                submit(bus, handler, a, &x, &mut y)?;
                std::mem::swap(&mut x, &mut y);
            }
            Ok(bus.finish(TIMEOUT)?)
        })?;
        let last =
            |first| steps.iter().fold((first, first), |(x, y), &(n, a)| (mix(n, x, y, a), x));
        let expected: Vec<_> = ramp(251).into_iter().map(|first| last(first).0).collect();
        let right = x.to_vec()?.iter().zip(expected.iter().cycle()).all(|(a, b)| a == b);
        ensure!(right, "mixed handlers gave a wrong result");
        Ok(time)
    };
    // A long chain forgets its first values, so only a short one shows a misplaced element.
    run(&steps[..8])?;
    median_ns(REPEATS, count, || run(&steps))
}
