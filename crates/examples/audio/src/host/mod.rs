//! Plays a sound through the graph in real time, checks the result, and compares the ways.

#[cfg(feature = "cuda")]
mod baseline;
mod graph;
mod patch;
mod reference;
mod sound;

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::cast_slice;
use clap::Parser;
use sentinel_example_harness::{Report, Way, spin_until};
use sentinel_host::{Backend, Bus, Config, Residency};

use crate::handlers::Nodes;
use crate::model::{FRAMES, Signal};
use graph::Equaliser;
pub use patch::GainChange;
use patch::{Changes, Patch};
use sound::Sound;

/// Equalise a sound in real time on the bus, check it against the CPU, and time it beside launches and a graph.
#[derive(Parser)]
pub struct Options {
    /// The WAV file to play [default: two seconds of test tones]
    pub input: Option<PathBuf>,
    /// Write the result to this WAV file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Set a band's gain from some time on; the bands are octaves, from 0 (62.5 Hz) to 7 (8 kHz)
    #[arg(long = "gain", value_name = "SECONDS:BAND:DECIBELS")]
    pub gains: Vec<GainChange>,
    /// cuda, cpu or auto
    #[arg(long, default_value = "auto")]
    pub backend: Backend,
}

/// A sound after processing.
struct Take {
    /// From each block's arrival to its result.
    latencies: Vec<Duration>,
    signals: Vec<Signal>,
}

/// Hands `process` a block every `period`, as a sound card would. A late block holds back the later ones.
fn play(
    sound: &Sound,
    patch: &Patch,
    period: Duration,
    mut process: impl FnMut(Changes, &mut [Signal]) -> Result<()>,
) -> Result<Take> {
    let mut signals = sound.signals.clone();
    let mut latencies = Vec::with_capacity(signals.len() / sound.channels);
    for (block, changes) in signals.chunks_mut(sound.channels).zip(patch.changes()) {
        let arrival = Instant::now();
        process(changes, block)?;
        latencies.push(arrival.elapsed());
        spin_until(arrival + period);
    }
    Ok(Take { latencies, signals })
}

/// Plays the sound in each way that the backend allows. Every sample must be the reference's, bit for bit.
pub fn run(options: &Options) -> Result<Report> {
    let sound = match &options.input {
        Some(path) => {
            Sound::read(path).with_context(|| format!("cannot play {}", path.display()))?
        }
        None => Sound::example(),
    };
    if let Some(path) = &options.output {
        // Better now than when the whole sound has played.
        let opened = File::options().append(true).create(true).open(path);
        opened.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let (patch, channels) = (Patch::new(sound.rate, &options.gains), sound.channels);
    let mut on_the_cpu = reference::equaliser(channels, &patch);
    let expected = play(&sound, &patch, Duration::ZERO, |changes, block| {
        on_the_cpu(changes, block);
        Ok(())
    })?;

    let config = Config {
        backend: options.backend,
        lanes: 128,
        residency: Residency::WARM,
        ..Config::default()
    };
    let mut bus = Bus::<Nodes>::open_with(config)?;
    let title = format!(
        "A block of {FRAMES} frames of {channels}-channel sound at {} Hz, on {}",
        sound.rate,
        bus.device().name
    );
    let mut report = Report::new(title, Some(sound.period()));
    let mut add = |way, take: Take| {
        let is_right =
            cast_slice::<_, f32>(&expected.signals).starts_with(cast_slice(&take.signals));
        ensure!(is_right, "{way:?} and the reference differ");
        report.add(way, take.latencies);
        Ok(take.signals)
    };

    let mut equaliser = Equaliser::new(&bus, channels, &patch)?;
    let take = play(&sound, &patch, sound.period(), |changes, block| {
        equaliser.process(&mut bus, changes, block)
    })?;
    let signals = add(Way::Bus, take)?;
    #[cfg(feature = "cuda")]
    if options.backend == Backend::Cuda {
        for (way, kernels) in sentinel_example_harness::other_ways(&bus)? {
            add(way, baseline::run(&bus, &kernels, way, &sound.excerpt(2), &patch)?)?;
        }
    }
    if let Some(path) = &options.output {
        sound
            .with(signals)
            .write(path)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(report)
}
