//! `sentinel send`.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Config, Queue};
use sentinel_pixels::PaintPattern;
use sentinel_stream::slots::SlotPool;
use sentinel_stream::{PixelOps, Record, pattern};

use super::sink::{Sink, SinkArgs};
use super::{SlotArgs, print, shared_gpu};
use crate::backend::BackendArgs;
use crate::settings::ConfigArg;
use crate::signals::{POLL, stop_flag};

/// Send the test pattern over UCX with no ingest, to test a link alone.
///
/// It waits for a receiver, and goes on until --images or Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    slots: SlotArgs,
    /// The pace, in Gbit/s of pixels [default: as fast as possible]
    #[arg(long, value_name = "GBIT_S")]
    rate: Option<f64>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sink: SinkArgs,
}

pub fn run(args: Args) -> Result<()> {
    let shape = args.slots.shape()?;
    let gbit_s = args.rate.unwrap_or(f64::INFINITY);
    ensure!(gbit_s > 0.0, "the rate must be above zero");
    let mut bus = Bus::<PixelOps>::open_with(shared_gpu(args.backend)?)?;
    let pool =
        SlotPool::new(&bus, args.slots.memory.into(), args.slots.count(shape), shape.bytes())?;

    let mut sink = Sink::open(&args.sink, &pool, shape, false, None)?;
    let seconds_per_image = shape.bytes() as f64 * 8e-9 / gbit_s;
    let images = args.sink.images.unwrap_or(u64::MAX);
    let sending = generate(&mut bus, &mut sink, pool.count(), images, seconds_per_image);
    let ending = sink.finish();
    print(&sink.summary(), args.json)?;
    ending.and(sending)?;
    Ok(bus.shutdown(Config::default().timeout)?)
}

fn generate(
    queue: &mut Queue<PixelOps>,
    sink: &mut Sink,
    slots: usize,
    images: u64,
    seconds_per_image: f64,
) -> Result<()> {
    // Which image of the pattern's period each slot holds.
    let mut phases = vec![None; slots];
    let (start, mut sequence) = (Instant::now(), 0);
    while sequence < images && !stop_flag().load(Ordering::Relaxed) && !sink.has_failed() {
        let early = sequence as f64 * seconds_per_image - start.elapsed().as_secs_f64();
        if early > 0.0 {
            thread::sleep(POLL.mul_f64((early / POLL.as_secs_f64()).min(1.0)));
            continue;
        }
        let Some(mut slot) = sink.producer.lease(POLL)? else {
            continue;
        };

        // A slot that is in phase needs only its stamp, so the GPU does not limit the link.
        let phase = Some(sequence % pattern::PERIOD);
        let in_phase = std::mem::replace(&mut phases[slot.index()], phase) == phase;
        let end = if in_phase { 1 } else { slot.len() };
        queue.submit(PaintPattern { sequence, image: slot.slice_mut(..end).write() })?;
        let mut record = Record::numbered(sequence);
        record.facts.arrival_ns = UNIX_EPOCH.elapsed()?.as_nanos() as u64;
        sink.send(record, slot);
        sequence += 1;
    }
    Ok(())
}
