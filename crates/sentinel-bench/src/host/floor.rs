//! `floor.*`: kernels that do nothing but answer, which no bus can beat.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Instant;

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Inbox, Memory};

use super::ordinary::Ordinary;
use super::run::{Run, TIMEOUT};
use super::timing::round_trips;
use crate::handlers::Timed;

const ROUNDS: u32 = 100_000;

pub fn measure(run: &mut Run, bus: &Bus<Timed>, kernels: &Ordinary) -> Result<()> {
    run.record("floor.echo.p50_us", echo(bus, kernels, "echo")?);
    run.record("floor.echo_release.p50_us", echo(bus, kernels, "echo_release")?);
    run.record("floor.tagged_64b.p50_us", tagged(bus, kernels, 64)?);
    run.record("floor.tagged_1k.p50_us", tagged(bus, kernels, 1 << 10)?);
    run.record("floor.tagged_4k.p50_us", tagged(bus, kernels, 4 << 10)?);
    Ok(())
}

/// The median round trip to one thread that polls one word.
fn echo(bus: &Bus<Timed>, kernels: &Ordinary, kernel: &str) -> Result<f64> {
    let (echo, stream) = (kernels.kernel(kernel)?, &kernels.stream);
    let (mut ping, mut pong) = (Inbox::new(bus, 32)?, bus.pinned_zeroed::<u64>(256)?);
    let data = bus.zeroed::<u64>(Memory::Device, 1)?;
    // SAFETY: the word is only ever used atomically. The kernel has ended by the time that the
    // buffers are dropped; `echo` ignores `data`.
    let answer = unsafe {
        let answer = AtomicU64::from_ptr(pong.as_mut_slice()?.as_mut_ptr());
        echo.launch(1, 1, [&ping.address(), &pong.address(), &u64::from(ROUNDS), &data.address()])?;
        answer
    };
    let mut send = |round| ping.write(0, [[round, 0, 0, 0]; 4]);
    let deadline = Instant::now() + TIMEOUT;
    let trips = round_trips(ROUNDS as usize, |round| {
        send(round);
        poll(deadline, || answer.load(Acquire) == u64::from(round))
    });
    send(u32::MAX);
    stream.synchronize()?;
    Ok(trips?.micros(0.5))
}

/// The median round trip of `bytes` each way, to a block that polls every unit.
fn tagged(bus: &Bus<Timed>, kernels: &Ordinary, bytes: usize) -> Result<f64> {
    let (echo, stream) = (kernels.kernel("echo_tagged")?, &kernels.stream);
    let (lines, units) = (bytes.div_ceil(48), bytes.div_ceil(12));
    let (mut request, mut words) =
        (Inbox::new(bus, lines as u16)?, bus.pinned_zeroed::<u32>(4 * units)?);
    // SAFETY: as in `echo`. Both buffers have a unit for each thread.
    let answer = unsafe {
        let start = words.as_mut_slice()?.as_mut_ptr().cast::<[AtomicU32; 4]>();
        echo.launch(1, units as u32, [&request.address(), &words.address(), &ROUNDS])?;
        std::slice::from_raw_parts(start, units)
    };
    let mut send = |value, tag| {
        let line = [[value, value, value, tag]; 4];
        (0..lines).for_each(|index| request.write(index, line));
    };
    let deadline = Instant::now() + TIMEOUT;
    let trips = round_trips(ROUNDS as usize, |round| {
        send(7 * round, round);
        let mut wrong = 0;
        for [values @ .., tag] in answer {
            poll(deadline, || tag.load(Acquire) == round)?;
            values.iter().for_each(|value| wrong |= value.load(Relaxed) ^ (7 * round + 1));
        }
        ensure!(wrong == 0, "the echo kernel gave wrong words");
        Ok(())
    });
    send(0, u32::MAX);
    stream.synchronize()?;
    Ok(trips?.micros(0.5))
}

#[inline]
fn poll(deadline: Instant, has_come: impl Fn() -> bool) -> Result<()> {
    while !(0..100_000).any(|_| has_come()) {
        ensure!(Instant::now() < deadline, "the echo kernel does not answer");
    }
    Ok(())
}
