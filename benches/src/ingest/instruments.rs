//! The GPU stage on real instruments' formats, from frames that are already in memory.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sentinel_bench::Run;
use sentinel_host::{Bus, Config};
use sentinel_stream::format::{Detector, Format, Gvsp, Sls};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{
    Image, Maps, Pipeline, PipelineConfig, Stage, Survey, correcting_bus_config,
};
use sentinel_stream::{Calibration, Encoding, PixelOps, PixelType, Transform, pattern};

use super::{open_bus, transform};

/// The host checks this many images, spread over the run, once the clock has stopped.
const CHECKED: u32 = 8;
const TIME: Duration = Duration::from_secs(1);
const CAMERA: (usize, usize) = (2048, 1536);

pub fn measure(run: &mut Run) -> Result<()> {
    let Config { backend, device, .. } = run.config;
    let rate =
        jungfrau(run, &Bus::open_with(Config { device, ..correcting_bus_config(backend) })?)?;
    run.record("instrument.jungfrau.gbit_s", rate);

    let bus = open_bus(run)?;
    let camera = |encoding| Gvsp::new(CAMERA, encoding, 1464, false);
    let mono16 = camera(Encoding::Plain(PixelType::U16))?;
    let rate = throughput(run, &bus, mono16, Stage::process(transform()), |image| {
        is_pattern(image, |index| pattern::pixel(image.source_sequence, index))
    })?;
    run.record("instrument.gvsp_1500.gbit_s", rate);

    let rate =
        throughput(run, &bus, camera(Encoding::Mono12p)?, Stage::process(transform()), |image| {
            let word = |index| u32::from(pattern::pixel(image.source_sequence, index));
            let bits =
                |first: usize| (word(first / 16) | word(first / 16 + 1) << 16) >> (first % 16);
            is_pattern(image, |index| bits(12 * index) as u16 & 0xfff)
        })?;
    run.record("instrument.gvsp_1500_mono12p.gbit_s", rate);
    Ok(())
}

fn is_pattern(image: &Image, sent: impl Fn(usize) -> u16) -> Result<bool> {
    Ok(image
        .slot
        .pixels()?
        .iter()
        .enumerate()
        .all(|(i, &found)| found == transform().apply(sent(i))))
}

/// The pattern's top bits are random, so neighbouring pixels use different planes of the maps.
fn jungfrau(run: &Run, bus: &Bus<PixelOps>) -> Result<f64> {
    let ((width, height), mut random) = (Detector::Jungfrau.size(), fastrand::Rng::with_seed(1));
    let calibration = |_| Calibration {
        pedestal: 1000.0 + 2000.0 * random.f32(),
        gain: 1.0 + 40.0 * random.f32(),
    };
    let values = Vec::from_iter((0..3 * width * height).map(calibration));
    let stage =
        Stage::correct(bus, &Maps::new(width, height, values.clone())?, Transform::IDENTITY)?;
    let module = Sls { detector: Some(Detector::Jungfrau), two_ports: true, ..Sls::default() };
    throughput(run, bus, module, stage, |image| {
        Ok(image.slot.pixels_as::<f32>()?.iter().enumerate().all(|(index, &found)| {
            let pixel = pattern::pixel(image.source_sequence, index);
            let Calibration { pedestal, gain } =
                values[usize::from(pixel >> 14).min(2) * width * height + index];
            if pixel >> 14 == 2 {
                found.is_nan()
            } else {
                found == (f32::from(pixel & 0x3fff) - pedestal) / gain
            }
        }))
    })
}

/// Gbit/s of payload over a second, from 1 GiB of frames.
fn throughput(
    run: &Run,
    bus: &Bus<PixelOps>,
    format: impl Format + Clone + 'static,
    stage: Stage<PixelOps>,
    is_right: impl Fn(&Image) -> Result<bool>,
) -> Result<f64> {
    let image_bytes = format.layout().context("the format has no layout")?.bytes();
    let input = Generated::new(&format, if run.on_gpu() { 1 << 30 } else { 64 << 20 }, None)?;
    // The images that wait for their check take slots of their own.
    let config = PipelineConfig { window: Some(24), slots: Some(48), ..PipelineConfig::default() };
    let mut pipeline =
        Pipeline::after(Survey::new(bus, Box::new(input), Box::new(format), &config)?, bus, stage)?;

    let (start, mut sample) = (Instant::now(), Vec::new());
    while let Some(image) = pipeline.next().transpose()? {
        let taken = sample.len() as u32;
        if taken < CHECKED && start.elapsed() >= TIME * (taken + 1) / CHECKED {
            sample.push(image);
            if taken + 1 == CHECKED {
                pipeline.stop()?;
            }
        }
    }
    let (seconds, stats) = (start.elapsed().as_secs_f64(), pipeline.stats());
    ensure!(stats.lost.total() == 0, "images were lost: {stats:?}");
    for image in &sample {
        ensure!(is_right(image)?, "image {} is wrong", image.sequence);
    }
    Ok(stats.delivered as f64 * image_bytes as f64 * 8e-9 / seconds)
}
