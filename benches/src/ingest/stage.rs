//! The GPU stage alone, on frames that are already in memory.

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sentinel_bench::{Run, Samples};
use sentinel_host::{Bus, Memory};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage};
use sentinel_stream::{Geometry, PixelOps, pattern};

use super::{Rig, open_bus, pause, transform};

/// Checks would share the stage's SMs and time, so they take a sample: a prime, to meet every slot.
pub const CHECK_EVERY: u64 = 61;

pub fn measure(run: &mut Run) -> Result<()> {
    let bus = open_bus(run)?;
    #[cfg(feature = "cuda")]
    if run.on_gpu() {
        run.record("launch.image_ready.p50_us", super::launches::image_ready(&bus)?.micros(0.5));
    }
    let ready = image_ready(&bus, run.scaled(10_000))?;
    run.record("ingest.image_ready.p50_us", ready.micros(0.5));
    run.record("ingest.image_ready.p99_us", ready.micros(0.99));
    run.record("ingest.stage.gbit_s", throughput(run, &bus, &PipelineConfig::default())?);
    Ok(())
}

/// The stage's rate away from the standard settings.
pub fn measure_shapes(run: &mut Run) -> Result<()> {
    let bus = open_bus(run)?;
    for (row, width, height, fragment_bytes, memory) in [
        ("ingest.stage_pinned.gbit_s", 256, 256, 8192, Memory::Pinned),
        ("ingest.stage_2048.gbit_s", 2048, 2048, 8192, Memory::Device),
        ("ingest.stage_mtu_1500.gbit_s", 256, 256, 1424, Memory::Device),
        ("ingest.stage_odd_image.gbit_s", 333, 257, 8192, Memory::Device),
        ("ingest.stage_odd_fragment.gbit_s", 333, 257, 8190, Memory::Device),
    ] {
        let geometry = Geometry::new(width, height, fragment_bytes, None)?;
        run.record(
            row,
            throughput(run, &bus, &PipelineConfig { geometry, memory, ..Default::default() })?,
        );
    }
    Ok(())
}

/// The host's share of the stage: small packets, with a stage that sends the GPU nothing.
pub fn measure_headers(run: &mut Run) -> Result<()> {
    let config =
        PipelineConfig { geometry: Geometry::new(256, 256, 1424, None)?, ..Default::default() };
    let input = Generated::new(&config.geometry, 1 << 30, Some(100_000))?;
    let stage = Stage::new(|queue, _| Ok(queue.last()));
    let mut pipeline = Pipeline::new(&open_bus(run)?, Box::new(input), stage, &config)?;
    let start = Instant::now();
    pipeline.try_for_each(|image| image.map(drop))?;
    let (nanos, stats) = (start.elapsed().as_nanos() as f64, pipeline.stats());
    ensure!(
        stats.packets.accepted() == stats.packets.received(),
        "packets were rejected: {stats:?}"
    );
    run.record("ingest.host.ns_per_packet", nanos / stats.packets.received() as f64);
    Ok(())
}

/// From the moment that an image's last packet may be read to the one that the caller has it.
fn image_ready(bus: &Bus<PixelOps>, images: usize) -> Result<Samples> {
    let config = PipelineConfig::default();
    let mut input = Generated::new(&config.geometry, 16 << 20, None)?;
    let (arrived, fragments) = (input.gate(), config.geometry.fragments_per_image() as u64);
    let mut pipeline = Pipeline::new(bus, Box::new(input), Stage::process(transform()), &config)?;

    let mut times = Vec::new();
    for number in 0..images as u64 {
        arrived.fetch_add(fragments - 1, Ordering::Relaxed);
        ensure!(pipeline.poll(pause(number))?.is_pending(), "an image came too early");
        let start = Instant::now();
        arrived.fetch_add(1, Ordering::Relaxed);
        let image = pipeline.next().context("the stream ended")??;
        times.push(start.elapsed());
        if number.is_multiple_of(CHECK_EVERY) {
            let expected =
                (0..config.geometry.pixels()).map(|i| transform().apply(pattern::pixel(number, i)));
            ensure!(expected.eq(image.slot.pixels()?.iter().copied()), "image {number} is wrong");
        }
    }
    Ok(times.drain(images / 10..).collect())
}

/// Gbit/s of pixels over a second, from 1 GiB of frames.
fn throughput(run: &Run, bus: &Bus<PixelOps>, config: &PipelineConfig) -> Result<f64> {
    let buffer_bytes = if run.on_gpu() { 1 << 30 } else { 64 << 20 };
    let mut rig = Rig::new(bus, Generated::new(&config.geometry, buffer_bytes, None)?, config)?;
    let start = Instant::now();
    loop {
        match rig.pipeline.poll(Duration::from_secs(1))? {
            Poll::Ready(Some(image)) if image.sequence % CHECK_EVERY == 0 => {
                rig.check(&image)?;
                if start.elapsed() > Duration::from_secs(1) {
                    rig.pipeline.stop()?;
                }
            }
            Poll::Ready(None) => break,
            _ => {}
        }
    }
    let (seconds, stats) = (start.elapsed().as_secs_f64(), rig.pipeline.stats());
    rig.verdict()?;
    ensure!(stats.lost.total() == 0, "images were lost: {stats:?}");
    Ok((stats.delivered * config.geometry.image_bytes() as u64) as f64 * 8e-9 / seconds)
}
