//! `floor.*`, `launch.*` and `graph.*`: the hardware's limit, and the ways to work without a bus.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::cust::launch;
use sentinel_host::{Bus, Memory};

use super::graph::Graph;
use super::ordinary::Ordinary;
use super::run::{Run, TIMEOUT};
use super::timing::{Samples, median_ns, round_trips, spin_until, timed};
use super::wide::{SAXPY_LEN, Vectors};
use crate::handlers::Timed;

const CHAIN: usize = 1000;

pub fn measure(run: &mut Run) -> Result<()> {
    if !run.on_gpu() {
        return Ok(());
    }
    let bus = run.open(|_| {})?;
    let kernels @ Ordinary { module, stream, .. } = &Ordinary::beside(&bus)?;
    run.record("floor.echo.p50_us", floor(&bus, kernels, "echo")?);
    run.record("floor.echo_release.p50_us", floor(&bus, kernels, "echo_release")?);

    let (empty, saxpy) = (module.get_function("empty")?, module.get_function("saxpy")?);
    // SAFETY: the kernel has no parameters.
    let launch = |_| unsafe { launch!(empty<<<1, 256, 0, stream>>>()) };
    let launches = |count| Ok((0..count).try_for_each(launch)?);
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
    let (one, chain) =
        (Graph::capture(stream, || launches(1))?, Graph::capture(stream, || launches(CHAIN))?);
    run.record(
        "graph.round_trip.p50_us",
        round_trips(10_000, |_| and_wait(one.launch(stream)))?.micros(0.5),
    );
    run.record(
        "graph.chain.ns_per_op",
        median_ns(21, CHAIN, || timed(|| and_wait(chain.launch(stream))))?,
    );

    let (mut best, mut vectors) = (0.0f64, Vectors::new(&bus, SAXPY_LEN)?);
    for threads in [128, 256, 512, 1024] {
        let blocks = (SAXPY_LEN / 4) as u32 / threads;
        best = best.max(vectors.rate(|a, x, y| {
            // SAFETY: the grid has a thread for each four elements, and is waited for at once.
            unsafe { launch!(saxpy<<<blocks, threads, 0, stream>>>(a, x.address(), y.address())) }?;
            Ok(stream.synchronize()?)
        })?);
    }
    run.record("launch.saxpy_256mib.gbyte_s", best);
    Ok(())
}

/// The median round trip to a one-thread kernel that does nothing but answer.
fn floor(bus: &Bus<Timed>, kernels: &Ordinary, kernel: &str) -> Result<f64> {
    const ROUNDS: usize = 100_000;
    let Ordinary { module, stream, .. } = kernels;
    let (mut words, data) = (bus.pinned_zeroed::<u64>(512)?, bus.zeroed::<u64>(Memory::Device, 1)?);
    let (start, echo) = (words.as_mut_slice()?.as_mut_ptr(), module.get_function(kernel)?);
    // SAFETY: both words are in the buffer, on lines of their own, and only ever used atomically.
    // The kernel has ended by the time that the buffers are dropped; `echo` ignores `data`.
    let (ping, pong) = unsafe {
        let (ping, pong) = (start, start.add(256));
        launch!(echo<<<1, 1, 0, stream>>>(ping as u64, pong as u64, ROUNDS as u64, data.address()))?;
        (AtomicU64::from_ptr(ping), AtomicU64::from_ptr(pong))
    };
    let deadline = Instant::now() + TIMEOUT;
    let samples = round_trips(ROUNDS, |round| {
        ping.store(round.into(), Release);
        while !(0..100_000).any(|_| pong.load(Acquire) == u64::from(round)) {
            ensure!(Instant::now() < deadline, "the echo kernel does not answer");
        }
        Ok(())
    });
    ping.store(u64::MAX, Release);
    stream.synchronize()?;
    Ok(samples?.micros(0.5))
}
