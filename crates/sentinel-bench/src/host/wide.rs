//! `wide.*`: waves, several producers, replies and the whole GPU.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use sentinel_host::{Buffer, Memory, Queue};
use sentinel_ops::Saxpy;

use super::bus::Chain;
use super::run::{Run, TIMEOUT};
use super::timing::{median_ns, round_trips, timed};
use crate::handlers::{Answer, MixGrid, MixOne, Timed, mix};

const REPEATS: u32 = 7;
const PRODUCERS: u32 = 8;
/// The elements of a 256 MiB vector.
pub const SAXPY_LEN: usize = 64 << 20;

pub fn measure(run: &mut Run) -> Result<()> {
    let commands = run.scaled(1_000_000);
    let mut bus = run.open(|_| {})?;
    let replies = round_trips(run.scaled(100_000), |round| {
        ensure!(bus.call(Answer(round, 7))?.wait(TIMEOUT)? == mix(round, 7), "a reply was wrong");
        Ok(())
    })?;
    run.record("wide.reply.p50_us", replies.micros(0.5));

    let (mut words, mut repeat) = (bus.zeroed(Memory::Device, commands)?, 0..);
    let wave = median_ns(REPEATS as usize, commands, || {
        timed(|| wave(&mut bus, &mut words, repeat.next().unwrap_or(0)))
    })?;
    check_waves(&words)?;
    run.record("wide.wave.ns_per_op", wave);
    let max_blocks = bus.device().max_blocks;
    drop(bus);

    producers(run, commands)?;
    grid_steps(run, max_blocks)?;
    saxpy(run, max_blocks)
}

/// Sends one command for each word, and waits for them all.
fn wave(queue: &mut Queue<Timed>, words: &mut Buffer<u32>, repeat: u32) -> Result<()> {
    let mut wave = queue.wave();
    for (word, value) in words.chunks_mut(1).zip(repeat..) {
        wave.submit(MixOne { word: word.write(), value })?;
    }
    let last = wave.close();
    Ok(queue.wait(last, TIMEOUT)?)
}

fn check_waves(words: &Buffer<u32>) -> Result<()> {
    let expected = (0..).map(|i| (i..i + REPEATS).fold(0, mix));
    ensure!(
        words.to_vec()?.into_iter().zip(expected).all(|(word, expected)| word == expected),
        "a wave lost or repeated a command"
    );
    Ok(())
}

fn producers(run: &mut Run, commands: usize) -> Result<()> {
    let bus = run.open(|config| config.blocks = PRODUCERS)?;
    let producers =
        (0..PRODUCERS).map(|_| Ok((bus.queue()?, bus.zeroed(Memory::Device, commands)?)));
    let mut producers = producers.collect::<Result<Vec<_>>>()?;
    let (start_line, mut repeat) = (Barrier::new(producers.len()), 0..);
    let each = median_ns(REPEATS as usize, producers.len() * commands, || {
        let (repeat, start_line) = (repeat.next().unwrap_or(0), &start_line);
        let spans = thread::scope(|scope| {
            let produce = |(queue, words): &mut (Queue<Timed>, Buffer<u32>)| {
                start_line.wait();
                let start = Instant::now();
                wave(queue, words, repeat).map(|()| (start, Instant::now()))
            };
            let threads: Vec<_> = producers
                .iter_mut()
                .map(|producer| scope.spawn(move || produce(producer)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a producer does not panic"))
                .collect::<Result<Vec<_>>>()
        })?;
        let (start, end) =
            spans.iter().fold(spans[0], |all, one| (all.0.min(one.0), all.1.max(one.1)));
        Ok(end - start)
    })?;
    producers.iter().try_for_each(|(_, words)| check_waves(words))?;
    run.record("wide.producers_8.mops", 1e3 / each);
    Ok(())
}

/// More blocks have less to do in each step, and a slower barrier after it. The row has the best.
fn grid_steps(run: &mut Run, max_blocks: u32) -> Result<()> {
    let (mut best, steps) = (f64::INFINITY, run.scaled(10_000));
    let lanes = if run.on_gpu() { 512 } else { 64 };
    for blocks in [2, 32, 64].into_iter().filter(|&blocks| blocks <= max_blocks) {
        let mut bus = run.open(|config| (config.blocks, config.lanes) = (blocks, lanes))?;
        let mut chain = Chain::new(&bus, 65_536)?;
        let step = median_ns(3, steps, || {
            timed(|| {
                for value in chain.values(steps) {
                    bus.submit(MixGrid { words: chain.words.write(), value })?;
                }
                Ok(bus.finish(TIMEOUT)?)
            })
        })?;
        chain.check()?;
        best = best.min(step);
    }
    run.record("wide.grid_step.ns_per_op", best);
    Ok(())
}

fn saxpy(run: &mut Run, max_blocks: u32) -> Result<()> {
    let mut best = 0.0f64;
    for lanes in if run.on_gpu() { &[480, 512, 608][..] } else { &[64] } {
        let mut bus = run.open(|config| (config.blocks, config.lanes) = (max_blocks, *lanes))?;
        best = best.max(Vectors::new(&bus, run.scaled(SAXPY_LEN))?.rate(|a, x, y| {
            let ticket = bus.submit(Saxpy { a, x: x.read(), y: y.write() })?;
            Ok(bus.wait(ticket, TIMEOUT)?)
        })?);
    }
    run.record("wide.saxpy_256mib.gbyte_s", best);
    Ok(())
}

/// The vectors of a saxpy row, whose values are whole numbers so that every result is exact.
pub struct Vectors {
    x: Buffer<f32>,
    y: Buffer<f32>,
    /// `y` is this times `x`.
    factor: f32,
}

impl Vectors {
    fn x(i: usize) -> f32 {
        (i % 1021) as f32
    }

    pub fn new(queue: &Queue<Timed>, len: usize) -> Result<Self> {
        let x: Vec<_> = (0..len).map(Self::x).collect();
        Ok(Self { x: queue.upload(&x)?, y: queue.upload(&x)?, factor: 1.0 })
    }

    /// Gigabytes a second, read and written, through a `saxpy` that returns when it is done.
    pub fn rate(
        &mut self,
        mut saxpy: impl FnMut(f32, &Buffer<f32>, &mut Buffer<f32>) -> Result<()>,
    ) -> Result<f64> {
        let mut a = 0.0;
        let per_byte = median_ns(41, 3 * size_of::<f32>() * self.x.len(), || {
            a += 1.0;
            self.factor += a;
            timed(|| saxpy(a, &self.x, &mut self.y))
        })?;
        ensure!(
            self.y.to_vec()?.into_iter().enumerate().all(|(i, y)| y == self.factor * Self::x(i)),
            "saxpy gave a wrong result"
        );
        Ok(1.0 / per_byte)
    }
}
