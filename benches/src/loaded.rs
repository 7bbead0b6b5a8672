//! `loaded.*`: the bus beside kernels that fill the GPU, and what it costs them.
#![allow(unsafe_code)]

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_bench::{Group, Ordinary, Run, Writer};
use sentinel_host::Residency;
use sentinel_host::cust::device::{Device, DeviceAttribute};
use sentinel_host::cust::memory::{CopyDestination, DeviceBox};

pub const GROUPS: &[Group] = &[Group { name: "loaded", measure }];

const TILE_NS: u64 = 10_000;
/// So that a kernel takes about a millisecond.
const TILES_PER_SM: u32 = 96;
/// The kernels that are enqueued at once.
const BATCH: u32 = 20;

fn measure(run: &mut Run) -> Result<()> {
    if !run.on_gpu() {
        return Ok(());
    }
    let mut load = Load::new(run)?;
    let start = Instant::now();
    let alone = load.run_until(|| start.elapsed() > Duration::from_secs(1))?;

    let mut writer = Writer::open(run, Residency::default())?;
    let (beside, trips) = thread::scope(|scope| {
        let trips = scope.spawn(|| writer.paced(Duration::from_millis(1), 10_000));
        (load.run_until(|| trips.is_finished()), trips.join().expect("the writer does not panic"))
    });
    let (beside, trips) = (beside?, trips?);
    writer.check()?;
    run.record("loaded.trip.p50_us", trips.micros(0.5));
    run.record("loaded.trip.p99_us", trips.micros(0.99));
    run.record("loaded.neighbour.slowdown", beside / alone);
    Ok(())
}

/// Kernels with a block for each SM, which takes all of its shared memory. The blocks draw their
/// tiles from one counter, so a kernel that is short of an SM is slower by that SM's share.
struct Load {
    next_tile: DeviceBox<u32>,
    drawn: u32,
    blocks: u32,
    shared_bytes: u32,
    kernels: Ordinary,
}

impl Load {
    fn new(run: &Run) -> Result<Self> {
        let kernels = Ordinary::load(run.config.device, kernels::PTX)?;
        let device = Device::get_device(run.config.device)?;
        // The driver keeps 1 KiB of it for each block.
        let bytes = device.get_attribute(DeviceAttribute::MaxSharedMemoryPerMultiprocessor)? - 1024;
        let blocks = run.config.backend.describe(run.config.device)?.max_blocks;
        Ok(Self {
            next_tile: DeviceBox::new(&0)?,
            drawn: 0,
            blocks,
            shared_bytes: bytes as u32,
            kernels,
        })
    }

    /// Runs kernels back to back, and gives the mean seconds of one.
    fn run_until(&mut self, is_over: impl Fn() -> bool) -> Result<f64> {
        let Self { blocks, shared_bytes, .. } = *self;
        let kernel = self.kernels.kernel("work_through_tiles")?.with_shared_memory(shared_bytes)?;
        let (start, mut count, next) = (Instant::now(), 0, self.next_tile.as_device_ptr().as_raw());
        while !is_over() {
            for _ in 0..BATCH {
                let end = self.drawn + TILES_PER_SM * blocks;
                // SAFETY: the counter outlives the stream's work.
                unsafe { kernel.launch(blocks, 256, [&next, &end, &TILE_NS]) }?;
                // Each block draws one tile too many.
                self.drawn = end + blocks;
            }
            self.kernels.stream.synchronize()?;
            count += BATCH;
        }
        let (seconds, mut drawn) = (start.elapsed().as_secs_f64(), 0);
        self.next_tile.copy_to(&mut drawn)?;
        ensure!(drawn == self.drawn, "the load skipped tiles");
        Ok(seconds / f64::from(count))
    }
}
