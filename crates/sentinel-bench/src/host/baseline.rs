//! `launch.*` and `graph.*`: the ways to work without a bus.
#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Table};

use super::ordinary::Ordinary;
use super::run::Run;
use super::timing::{Samples, median_ns, round_trips, spin_until, timed};
use super::wide::{SAXPY_LEN, Vectors};
use crate::handlers::Timed;

const CHAIN: usize = 1000;

pub fn measure(run: &mut Run) -> Result<()> {
    if !run.on_gpu() {
        return Ok(());
    }
    let bus = run.open(|_| {})?;
    let kernels @ Ordinary { stream, .. } = &Ordinary::beside(&bus)?;
    super::floor::measure(run, &bus, kernels)?;

    let (empty, saxpy) = (kernels.kernel("empty")?, kernels.kernel("saxpy")?);
    // SAFETY: the kernel has no parameters.
    let launch = |_| unsafe { empty.launch(1, 256, []) };
    let launches = |count| (0..count).try_for_each(launch);
    let and_wait = |enqueued: Result<()>| enqueued.and_then(|()| Ok(stream.synchronize()?));
    run.record(
        "launch.round_trip.p50_us",
        round_trips(10_000, |_| and_wait(launches(1)))?.micros(0.5),
    );
    run.record(
        "launch.burst.ns_per_op",
        median_ns(21, CHAIN, || timed(|| and_wait(launches(CHAIN))))?,
    );
    // A parked bus has been idle for milliseconds, and a launch is slower then too.
    let after_idle = (0..200).map(|_| {
        spin_until(Instant::now() + Duration::from_millis(4));
        timed(|| and_wait(launches(1)))
    });
    run.record("launch.after_idle.p50_us", after_idle.collect::<Result<Samples>>()?.micros(0.5));
    let one = kernels.capture(|| launches(1))?;
    run.record("graph.round_trip.p50_us", round_trips(10_000, |_| one.run(stream))?.micros(0.5));
    run.record("graph.data_trip_1k.p50_us", data_trip(&bus, kernels)?);
    let plain = chain(kernels)?;
    let overlapped =
        Ordinary::overlapping(run.config.device, Timed::PTX)?.as_ref().map(chain).transpose()?;
    run.record("graph.chain.ns_per_op", plain.min(overlapped.unwrap_or(plain)));

    let (mut best, mut vectors) = (0.0f64, Vectors::new(&bus, SAXPY_LEN)?);
    for threads in [128, 256, 512, 1024] {
        let blocks = (SAXPY_LEN / 4) as u32 / threads;
        best = best.max(vectors.rate(|a, x, y| {
            // SAFETY: the grid has a thread for each four elements, and is waited for at once.
            unsafe { saxpy.launch(blocks, threads, [&a, &x.address(), &y.address()]) }?;
            Ok(stream.synchronize()?)
        })?);
    }
    run.record("launch.saxpy_256mib.gbyte_s", best);
    Ok(())
}

/// The nanoseconds of each node in a graph of empty kernels.
fn chain(kernels: &Ordinary) -> Result<f64> {
    let (empty, stream) = (kernels.kernel("empty")?, &kernels.stream);
    // SAFETY: the kernel has no parameters.
    let launch = |_| unsafe { empty.launch(1, 256, []) };
    let graph = kernels.capture(|| (0..CHAIN).try_for_each(launch))?;
    median_ns(21, CHAIN, || timed(|| graph.run(stream)))
}

/// From 1 KiB in an ordinary slice to the host's reading of as much, through pinned memory.
fn data_trip(bus: &Bus<Timed>, kernels: &Ordinary) -> Result<f64> {
    const WORDS: usize = 256;
    let (increment, stream) = (kernels.kernel("increment")?, &kernels.stream);
    let (mut from, to) = (bus.pinned_zeroed::<u32>(WORDS)?, bus.pinned_zeroed::<u32>(WORDS)?);
    // SAFETY: both have a word for each thread, and the host leaves them alone during a replay.
    let graph = kernels.capture(|| unsafe {
        increment.launch(1, WORDS as u32, [&from.address(), &to.address()])
    })?;
    let trips = round_trips(10_000, |round| {
        from.as_mut_slice()?.copy_from_slice(&[round; WORDS]);
        graph.run(stream)?;
        ensure!(to.as_slice()? == [round + 1; WORDS], "the graph gave wrong words");
        Ok(())
    })?;
    Ok(trips.micros(0.5))
}
