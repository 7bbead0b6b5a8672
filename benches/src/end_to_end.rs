//! Frames in memory, through the pipeline and UCX, to a `sentinel receive` that validates each
//! image on the GPU.

use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sentinel_bench::{Group, Run};
use sentinel_host::Config;
use sentinel_stream::Transform;
use sentinel_stream::egress::{Producer, ProducerConfig};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage};
use serde_json::Value;

use super::ingest::open_bus;
use super::link::{ANY_PORT, Peer};

pub const GROUPS: &[Group] = &[Group { name: "egress", measure }];

/// At each end. The processes take turns on the GPU, and the slots must bridge a turn.
const SLOTS: usize = 2048;
const SCALE: f32 = 1.25;
const OFFSET: f32 = -32.0;

fn measure(run: &mut Run) -> Result<()> {
    let Config { backend, device, .. } = run.config;
    let (seconds, frame_bytes) = if run.on_gpu() { (10, 1 << 30) } else { (1, 64 << 20) };

    let bus = open_bus(run)?;
    let config = PipelineConfig { slots: Some(SLOTS), ..PipelineConfig::default() };
    let input = Generated::new(&config.geometry, frame_bytes, None)?;
    let stage = Stage::process(Transform::new(SCALE, OFFSET).expect("both are finite"));
    let mut pipeline = Pipeline::new(&bus, Box::new(input), stage, &config)?;

    let config = ProducerConfig { address: ANY_PORT, fail_stop: true, ..ProducerConfig::default() };
    let mut producer = Producer::listen(pipeline.pool(), config, |notice| eprintln!("{notice}"))?;
    let address = producer.address();

    let mut receiver = Peer::start(&format!(
        "receive --connect {address} --backend {backend} --device {device} --slots {SLOTS} \
         --validate --scale {SCALE} --offset {OFFSET} --json"
    ))?;
    while producer.stats().receivers == 0 {
        receiver.check()?;
    }

    let end = Instant::now() + Duration::from_secs(seconds);
    loop {
        match pipeline.poll(Duration::from_millis(10))? {
            Poll::Ready(Some(image)) => producer.send(image.sequence, image.slot)?,
            Poll::Ready(None) => break,
            Poll::Pending => {}
        }
        if Instant::now() >= end {
            pipeline.stop()?;
        }
    }
    let sent = producer.finish()?;
    let received: Value = receiver.report()?;

    let whole = received["validation"]["checked"] == sent.generated && received["gaps"] == 0;
    ensure!(whole && pipeline.stats().lost.total() == 0, "images were lost: {sent:?}, {received}");
    run.record("egress.end_to_end.gbit_s", received["gbit_s"].as_f64().context("no rate")?);
    Ok(())
}
