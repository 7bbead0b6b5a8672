//! What `--http` costs the GPU stage, with the page, the metrics and the image each polled at 10 Hz.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_bench::{Group, Run};
use sentinel_host::Bus;
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage};
use sentinel_stream::{PixelOps, Transform};
use sentinel_watch::{Subject, Watch};

use super::ingest::open_bus;
use super::link::ANY_PORT;

pub const GROUPS: &[Group] = &[Group { name: "watch", measure }];

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(500);

fn measure(run: &mut Run) -> Result<()> {
    let (bus, config) = (open_bus(run)?, PipelineConfig::default());
    let input =
        Generated::new(&config.geometry, if run.on_gpu() { 1 << 30 } else { 64 << 20 }, None)?;
    let stage = Stage::process(Transform::new(0.75, 100.5).expect("both are finite"));
    let mut pipeline = Pipeline::new(&bus, Box::new(input), stage, &config)?;

    let subject = || Subject {
        title: "",
        settings: Default::default(),
        images: "delivered",
        losses: &["lost"],
    };
    let (mut plain, mut served) = (Watch::new(subject()), Watch::new(subject()));
    let address = served.serve(ANY_PORT)?;
    let (mut unwatched, mut watched) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        unwatched.push(rate(&bus, &mut pipeline, &mut plain)?);
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let client = scope.spawn(|| poll(address, &is_over));
            let rate = rate(&bus, &mut pipeline, &mut served);
            is_over.store(true, Ordering::Relaxed);
            watched.push(rate?);
            client.join().expect("it does not panic")
        })?;
    }
    ensure!(pipeline.stats().lost.total() == 0, "images were lost");
    for (row, mut rates) in [("watch.off.gbit_s", unwatched), ("watch.polled.gbit_s", watched)] {
        rates.sort_by(f64::total_cmp);
        run.record(row, rates[ROUNDS / 2]);
    }
    Ok(())
}

/// Gbit/s of pixels, in the loop that `sentinel pipeline` runs.
fn rate(bus: &Bus<PixelOps>, pipeline: &mut Pipeline<PixelOps>, watch: &mut Watch) -> Result<f64> {
    let mut tap = watch.tap(bus, pipeline.shape(), pipeline.pool().count())?;
    let (start, mut images) = (Instant::now(), 0);
    loop {
        images += match pipeline.poll(tap.patience())? {
            Poll::Ready(Some(image)) => tap.offer(image)?.count(),
            _ => tap.rest()?.into_iter().count(),
        };
        let now = Instant::now();
        if watch.is_due(now) {
            watch.publish(&pipeline.stats(), now);
        }
        if now - start >= ROUND {
            return Ok(
                (images * pipeline.shape().bytes()) as f64 * 8e-9 / (now - start).as_secs_f64()
            );
        }
    }
}

fn poll(address: SocketAddr, is_over: &AtomicBool) -> Result<()> {
    while !is_over.load(Ordering::Relaxed) {
        thread::sleep(Duration::from_millis(100));
        for path in ["/", "/metrics", "/image.png"] {
            let (mut socket, mut answer) = (TcpStream::connect(address)?, Vec::new());
            write!(socket, "GET {path} HTTP/1.0\r\n\r\n")?;
            socket.read_to_end(&mut answer)?;
            ensure!(answer.starts_with(b"HTTP/1.0 200"), "{path} was not served");
        }
    }
    Ok(())
}
