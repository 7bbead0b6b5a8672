//! `work.*` within one block, on the default bus.

use anyhow::{Result, ensure};
use sentinel_bench::{Group, Run, Samples, TIMEOUT, median_ns, random_pause, timed};
use sentinel_host::Bus;
use sentinel_work::steps::{Blend, BlockSums, Normalize, Scale, Steps, WarpSums};

use crate::mixed::{REPEATS, ramp, step_ns};

pub const GROUPS: &[Group] = &[Group { name: "steps", measure }];

fn measure(run: &mut Run) -> Result<()> {
    let bus = &mut Bus::open_with(run.config.clone())?;
    run.record("work.mixed_256.ns_per_op", mixed(bus, 256, run.scaled(100_000))?);
    run.record("work.mixed_4096.ns_per_op", mixed(bus, 4096, run.scaled(10_000))?);
    run.record("work.norm_256.ns_per_op", normalize(bus, 256, run.scaled(50_000))?);
    run.record("work.pinned_4k.p50_us", pinned_trip(bus, 1024, run.scaled(10_000))?);
    let (count, lanes) = (run.scaled(10_000) as u32, run.config.lanes);
    let warp = sums(count, 32, |value| bus.call(WarpSums { count, value })?.wait(TIMEOUT))?;
    run.record("work.warp_sum.ns", warp);
    let block = sums(count, lanes, |value| bus.call(BlockSums { count, value })?.wait(TIMEOUT))?;
    run.record("work.block_sum.ns", block);
    Ok(())
}

fn mixed(bus: &mut Bus<Steps>, len: usize, count: usize) -> Result<f64> {
    step_ns(bus, len, count, |bus, handler, a, x, y| match handler {
        0 => bus.submit(Blend::<0> { a, x: x.read(), y: y.write() }),
        1 => bus.submit(Blend::<1> { a, x: x.read(), y: y.write() }),
        2 => bus.submit(Blend::<2> { a, x: x.read(), y: y.write() }),
        _ => bus.submit(Blend::<3> { a, x: x.read(), y: y.write() }),
    })
}

fn normalize(bus: &mut Bus<Steps>, len: usize, count: usize) -> Result<f64> {
    let (first, gain) = (ramp(len), |step: usize| (1 + step % 7) as f32);
    let mut x = bus.upload(&first)?;
    let figure = median_ns(REPEATS, count, || {
        timed(|| {
            for step in 1..=count {
                bus.submit(Normalize { gain: gain(step), x: x.write() })?;
            }
            Ok(bus.finish(TIMEOUT)?)
        })
    })?;
    let factor = gain(count) / (first.iter().map(|x| x * x).sum::<f32>() / len as f32).sqrt();
    let right = x.to_vec()?.iter().zip(&first).all(|(x, first)| (x - first * factor).abs() < 0.05);
    ensure!(right, "the normalised vector is wrong");
    Ok(figure)
}

/// The host writes the input before each trip, and checks the output after it.
fn pinned_trip(bus: &mut Bus<Steps>, len: usize, count: usize) -> Result<f64> {
    let (mut x, mut y) = (bus.pinned(&ramp(len))?, bus.pinned_zeroed::<f32>(len)?);
    let trips = (1..=count).map(|round| {
        let a = round as f32;
        x.as_mut_slice()?.fill(a);
        random_pause();
        let time = timed(|| {
            let ticket = bus.submit(Scale { a, x: x.read(), y: y.write() })?;
            Ok(bus.wait(ticket, TIMEOUT)?)
        })?;
        ensure!(y.as_slice()?.iter().all(|&y| y == a * a), "the pinned result is wrong");
        Ok(time)
    });
    Ok(trips.collect::<Result<Samples>>()?.micros(0.5))
}

/// Times one of the `count` sums over `lanes` that `call` makes from a first value.
fn sums(
    count: u32,
    lanes: u32,
    mut call: impl FnMut(f32) -> sentinel_host::Result<f32>,
) -> Result<f64> {
    let mut first = 0.0;
    median_ns(REPEATS, count as usize, || {
        first += 1000.0;
        let expected = first + (count * (lanes - 1)) as f32 / 2.0;
        timed(|| {
            ensure!((call(first)? / expected - 1.0).abs() < 1e-3, "the sums are wrong");
            Ok(())
        })
    })
}
