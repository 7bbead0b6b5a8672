//! A source and a pipeline in one process, with every image validated.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use sentinel_bench::Run;
use sentinel_host::Bus;
use sentinel_stream::input::{
    DEFAULT_BUFFER_BYTES, Ethernet, EthernetOptions, Pcap, Udp, UdpOptions,
};
use sentinel_stream::pipeline::PipelineConfig;
use sentinel_stream::source::{Destination, Source};
use sentinel_stream::wire::{DEFAULT_PORT, MacAddress, Route};
use sentinel_stream::{Geometry, PixelOps};
use sentinel_test_network::{RECEIVER, SENDER, with_veth};

use super::{Rig, open_bus};

const GEOMETRY: Geometry = Geometry::STANDARD;

/// Raw Ethernet over a veth pair, where a sending core also does the kernel's receiving.
pub fn measure_veth(run: &mut Run) -> Result<()> {
    let (bus, time) = (open_bus(run)?, Duration::from_millis(run.scaled(10_000) as u64));
    // The other cores are left to the pipeline, the bus and the system.
    let many = (thread::available_parallelism()?.get() * 5 / 8).clamp(2, 16);
    let route = Route { to_mac: MacAddress([2, 0, 0, 0, 0, 1]), ..Route::default() };
    let destination = Destination::Ethernet { interface: SENDER.into(), route };
    let over_veth = |queues| {
        lossless(queues, time, || {
            // Each ring has the size that a single one has by default.
            let buffer_bytes = queues * DEFAULT_BUFFER_BYTES;
            let input = Ethernet::open(
                &GEOMETRY,
                RECEIVER,
                &EthernetOptions { queues, buffer_bytes, ..Default::default() },
            )?;
            Ok((Rig::new(&bus, input, &PipelineConfig::default())?, destination.clone()))
        })
    };
    let measured = with_veth(9000, || {
        run.record("ingest.veth_1.gbit_s", over_veth(1)?);
        run.record("ingest.veth_many.gbit_s", over_veth(many)?);
        Ok(())
    });
    measured.unwrap_or_else(|error| {
        eprintln!("skipping the veth rows: {error:#}");
        Ok(())
    })
}

/// UDP on loopback, and a capture in the page cache.
pub fn measure_inputs(run: &mut Run) -> Result<()> {
    let bus = open_bus(run)?;
    run.record("ingest.pcap.gbit_s", replay(&bus, run.scaled(1000) as u64)?);
    let udp = lossless(1, Duration::from_millis(run.scaled(2000) as u64), || {
        let input = Udp::open(
            &GEOMETRY,
            &UdpOptions { address: "127.0.0.1:0".parse()?, ..Default::default() },
        )?;
        let destination = Destination::Udp { to: input.address()?, interface: None };
        Ok((Rig::new(&bus, input, &PipelineConfig::default())?, destination))
    })?;
    run.record("ingest.udp.gbit_s", udp);
    Ok(())
}

fn replay(bus: &Bus<PixelOps>, batches: u64) -> Result<f64> {
    let file = tempfile::NamedTempFile::new()?;
    let capture =
        Destination::Pcap { path: file.path().into(), overwrite: true, route: Route::default() };
    let sent = Source { count: Some(16 * batches), ..Source::new(GEOMETRY) }
        .run(&capture, &AtomicBool::new(false))?;
    let mut rig = Rig::new(
        bus,
        Pcap::open(&GEOMETRY, file.path(), DEFAULT_PORT)?,
        &PipelineConfig::default(),
    )?;
    let start = Instant::now();
    while let Some(image) = rig.pipeline.next() {
        rig.check(&image?)?;
    }
    rig.verdict()?;
    ensure!(rig.pipeline.stats().delivered == sent.images, "the replay lost images");
    Ok(sent.bytes as f64 * 8e-9 / start.elapsed().as_secs_f64())
}

/// The Gbit/s of a run of `time` in which nothing is lost. The first try is unpaced, and each
/// further one a quarter slower than the last.
fn lossless(
    threads: usize,
    time: Duration,
    open: impl Fn() -> Result<(Rig, Destination)>,
) -> Result<f64> {
    let mut pace = None;
    for _ in 0..8 {
        let (mut rig, destination) = open()?;
        let (source, stop) =
            (Source { threads, gbit_s: pace, ..Source::new(GEOMETRY) }, AtomicBool::new(false));
        let start = Instant::now();
        let sent = thread::scope(|scope| {
            let sender = scope.spawn(|| source.run(&destination, &stop));
            let received = receive(&mut rig, time, &stop, || sender.is_finished());
            stop.store(true, Ordering::Relaxed);
            received.and(sender.join().expect("the source does not panic").map_err(Into::into))
        })?;
        let (gbit_s, stats) =
            (sent.bytes as f64 * 8e-9 / start.elapsed().as_secs_f64(), rig.pipeline.stats());
        rig.verdict()?;
        if stats.delivered == sent.images {
            return Ok(gbit_s);
        }
        eprintln!(
            "lost {} of {} images at {gbit_s:.1} Gbit/s; trying more slowly",
            sent.images - stats.delivered,
            sent.images
        );
        pace = Some(gbit_s * 0.75);
    }
    bail!("images were lost at every rate")
}

/// Checks images until the source has ended. Stops it after `time`, or at the first gap.
fn receive(
    rig: &mut Rig,
    time: Duration,
    stop: &AtomicBool,
    has_ended: impl Fn() -> bool,
) -> Result<()> {
    let (start, mut expected) = (Instant::now(), 0);
    loop {
        match rig.pipeline.poll(Duration::from_millis(1))? {
            Poll::Ready(Some(image)) => {
                rig.check(&image)?;
                stop.fetch_or(image.sequence != expected, Ordering::Relaxed);
                expected = image.sequence + 1;
            }
            Poll::Ready(None) => return Ok(()),
            Poll::Pending if has_ended() => rig.pipeline.stop()?,
            Poll::Pending => {}
        }
        if start.elapsed() >= time {
            stop.store(true, Ordering::Relaxed);
        }
    }
}
