//! `store.*` and `h5py.write`: noisy frames of 1024 x 512 to HDF5 on tmpfs, on eight cores.

use std::fs;
use std::path::Path;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use sentinel_bench::{Group, Run};
use sentinel_host::Bus;
use sentinel_store::{Destination, Store, StoreConfig};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage};
use sentinel_stream::{Geometry, PixelOps, Transform};
use sentinel_test_judge::python;

use super::ingest::open_bus;
use super::link::resident_kib;

pub const GROUPS: &[Group] =
    &[Group { name: "store", measure: rate }, Group { name: "store-memory", measure: memory }];

const CORES: usize = 8;
const TMPFS: &str = "/dev/shm";
const ROUNDS: usize = 5;
const FRAME_BYTES: usize = 1024 * 512 * 2;

fn rate(run: &mut Run) -> Result<()> {
    // A thread of its own, since the threads and the process that it starts inherit its cores.
    thread::scope(|scope| scope.spawn(|| compare(run)).join().expect("it does not panic"))
}

fn compare(run: &mut Run) -> Result<()> {
    let (this, mut cores) = (Pid::from_raw(0), CpuSet::new());
    let allowed = sched_getaffinity(this)?;
    let chosen = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    chosen.take(CORES).try_for_each(|core| cores.set(core))?;
    sched_setaffinity(this, &cores)?;

    let (bus, folder) = (open_bus(run)?, tempfile::tempdir_in(TMPFS)?);
    let (ours, theirs) = (folder.path().join("ours.h5"), folder.path().join("theirs.h5"));
    let frames = if run.on_gpu() { 4096 } else { 128 };
    let gbit_s = |frames: u64, mut seconds: Vec<f64>| {
        seconds.sort_by(f64::total_cmp);
        frames as f64 * FRAME_BYTES as f64 * 8e-9 / seconds[seconds.len() / 2]
    };
    let seconds = (0..ROUNDS).map(|_| write(&bus, &ours, [1024, 512], frames, |_| ()));
    run.record("store.hdf5.gbit_s", gbit_s(frames, seconds.collect::<Result<_>>()?));
    let stored = fs::metadata(&ours)?.len() as f64;
    run.record("store.hdf5.ratio", frames as f64 * FRAME_BYTES as f64 / stored);

    let frames = frames / 8;
    let peer = |_| {
        let mut command = python();
        command.args(["-c", include_str!("h5py_write.py")]).args([&ours, &theirs]);
        let output = command.arg(frames.to_string()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::remove_file(&theirs)?;
        Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
    };
    run.record("h5py.write.gbit_s", gbit_s(frames, (0..3).map(peer).collect::<Result<_>>()?));
    Ok(())
}

/// The growth between the first tenth of a run and its end. Small images make it a long one.
fn memory(run: &mut Run) -> Result<()> {
    let (bus, folder) = (open_bus(run)?, tempfile::tempdir_in(TMPFS)?);
    let (images, mut resident) = (1_000_000, Vec::new());
    write(&bus, &folder.path().join("long.h5"), [16, 16], images, |sequence| {
        if [images / 10, images - 1].contains(&sequence) {
            resident.push(resident_kib());
        }
    })?;
    let resident = resident.into_iter().collect::<Result<Vec<_>>>()?;
    run.record("store.million.growth_kib", resident[1] - resident[0]);
    Ok(())
}

/// The seconds from opening the store to closing it, with the images coming through the pipeline.
fn write(
    bus: &Bus<PixelOps>,
    path: &Path,
    [width, height]: [usize; 2],
    images: u64,
    mut on_image: impl FnMut(u64),
) -> Result<f64> {
    let geometry = Geometry::new(width, height, 8192, None)?;
    let config = PipelineConfig { geometry, ..PipelineConfig::default() };
    let input = Generated::new(&geometry, 64 * FRAME_BYTES, Some(images))?;
    // The pattern's random bits become noise of 128 levels on a pedestal.
    let stage = Stage::process(Transform::new(1.0 / 512.0, 1000.0).expect("both are finite"));
    let pipeline = Pipeline::new(bus, Box::new(input), stage, &config)?;
    sentinel_stream::files::remove(path)?;
    let config = StoreConfig::new(Destination::new(path, false, None)?, pipeline.shape());

    let start = Instant::now();
    let store = Store::open(bus, config, |_, _| {})?;
    for image in pipeline {
        let image = image?;
        on_image(image.sequence);
        store.append(image);
    }
    ensure!(store.finish()? == images, "images were lost");
    Ok(start.elapsed().as_secs_f64())
}
