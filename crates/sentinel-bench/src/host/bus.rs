//! `bus.*`: one queue with the default settings.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::{Buffer, Bus, Memory, Nop, Residency};

use super::run::{Run, TIMEOUT};
use super::timing::{Samples, median_ns, round_trips, spin_until, timed};
use crate::handlers::{MixBlock, MixOne, Timed, Write, mix};

/// The round trip that several rows time: a block handler writes 1 KiB of device memory.
pub struct Writer {
    pub(crate) bus: Bus<Timed>,
    words: Buffer<u32>,
    last: u32,
}

impl Writer {
    /// Opens a bus for it.
    pub fn open(run: &Run, residency: Residency) -> Result<Self> {
        let bus = run.open(|config| config.residency = residency)?;
        Ok(Self { words: bus.zeroed(Memory::Device, 256)?, bus, last: 0 })
    }

    #[inline]
    pub(crate) fn trip(&mut self, value: u32) -> Result<()> {
        self.last = value;
        let ticket = self.bus.submit(Write { words: self.words.write(), value })?;
        Ok(self.bus.wait(ticket, TIMEOUT)?)
    }

    /// Times `count` trips, one in each `period`.
    pub fn paced(&mut self, period: Duration, count: usize) -> Result<Samples> {
        let (mut times, start) = (Vec::with_capacity(count), Instant::now());
        for value in 1..=count as u32 {
            spin_until(start + period * value);
            times.push(timed(|| self.trip(value))?);
        }
        Ok(times.into_iter().collect())
    }

    /// Fails unless the last trip left its words.
    pub fn check(self) -> Result<()> {
        ensure!(
            self.words.to_vec()?.into_iter().eq(self.last..self.last + 256),
            "the writing handler left wrong words"
        );
        Ok(())
    }
}

/// Words that dependent commands update with rising values.
pub struct Chain {
    pub words: Buffer<u32>,
    sent: u32,
}

impl Chain {
    pub fn new(bus: &Bus<Timed>, len: usize) -> Result<Self> {
        Ok(Self { words: bus.zeroed(Memory::Device, len)?, sent: 0 })
    }

    /// The values of the next `count` commands.
    pub fn values(&mut self, count: usize) -> std::ops::Range<u32> {
        self.sent += count as u32;
        self.sent - count as u32..self.sent
    }

    #[inline]
    pub fn send_one_thread(&mut self, bus: &mut Bus<Timed>, count: usize) -> Result<()> {
        for value in self.values(count) {
            bus.submit(MixOne { word: self.words.write(), value })?;
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let expected = (0..self.sent).fold(0, mix);
        ensure!(
            self.words.to_vec()?.iter().all(|&word| word == expected),
            "dependent commands were lost, repeated or reordered"
        );
        Ok(())
    }
}

pub fn measure(run: &mut Run) -> Result<()> {
    let mut writer = Writer::open(run, Residency::default())?;
    let (trips, bus) = (run.scaled(100_000), &mut writer.bus);
    let nops = round_trips(trips, |_| {
        Ok(bus.submit(Nop).and_then(|ticket| bus.wait(ticket, TIMEOUT))?)
    })?;
    ensure!(bus.stats().processed == trips as u64, "no-ops were lost or repeated");
    run.record("bus.round_trip.nop.p50_us", nops.micros(0.5));
    let writes = round_trips(trips, |value| writer.trip(value))?;
    run.record("bus.round_trip.write.p50_us", writes.micros(0.5));
    run.record("bus.round_trip.write.p99_us", writes.micros(0.99));
    streams(run, &mut writer.bus)?;
    writer.check()
}

fn streams(run: &mut Run, bus: &mut Bus<Timed>) -> Result<()> {
    let dispatch = dispatch_ns(run.scaled(2000), bus)?;
    run.record("bus.dispatch.nop.ns", dispatch);

    let (mut one, bursts, long) = (Chain::new(bus, 1)?, run.scaled(500), run.scaled(1_000_000));
    let enqueue = median_ns(bursts, 1000, || {
        bus.finish(TIMEOUT)?;
        timed(|| one.send_one_thread(bus, 1000))
    })?;
    run.record("bus.enqueue.ns", enqueue);
    bus.finish(TIMEOUT)?;
    for (row, repeats, count) in
        [("bus.ordered.thread.ns_per_op", 5, long), ("bus.burst_1000.ns_per_op", bursts, 1000)]
    {
        let figure = median_ns(repeats, count, || {
            timed(|| one.send_one_thread(bus, count).and_then(|()| Ok(bus.finish(TIMEOUT)?)))
        })?;
        run.record(row, figure);
    }
    one.check()?;

    let mut many = Chain::new(bus, 256)?;
    let ordered = median_ns(5, long, || {
        timed(|| {
            for value in many.values(long) {
                bus.submit(MixBlock { words: many.words.write(), value })?;
            }
            Ok(bus.finish(TIMEOUT)?)
        })
    })?;
    run.record("bus.ordered.block.ns_per_op", ordered);
    many.check()
}

/// The kernel's own time for each no-op, in the bursts that happen to end with a batch of 64 or more.
fn dispatch_ns(bursts: usize, bus: &mut Bus<Timed>) -> Result<f64> {
    let mut times = Vec::new();
    for burst in 0..bursts {
        (0..600 + burst * 37 % 256).try_for_each(|_| bus.submit(Nop).map(drop))?;
        bus.finish(TIMEOUT)?;
        let stats = bus.stats();
        if stats.last_batch >= 64 {
            times.push(stats.last_dispatch * 1000 / stats.last_batch);
        }
    }
    ensure!(!times.is_empty(), "no burst ended with a full batch");
    Ok(times.into_iter().collect::<Samples>().micros(0.5))
}
