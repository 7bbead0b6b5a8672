//! `work.grid_*`: work across blocks, with and without barriers between the commands.

use anyhow::{Result, ensure};
use kernels::SIDE;
use sentinel_bench::{Group, Run, TIMEOUT, median_ns, round_trips, timed};
use sentinel_host::{Bus, Config, Memory};
use sentinel_kernel::bf16;
use sentinel_ops::MatVec;
use sentinel_work::grids::{Grids, MixOwn, Sample, Spread, Total};

use crate::mixed::{REPEATS, ramp, step_ns};

pub const GROUPS: &[Group] = &[Group { name: "grids", measure }];

const MATRICES: usize = 24;

fn measure(run: &mut Run) -> Result<()> {
    let figure = own(&mut open(run, 128, 512)?, 65_536, run.scaled(50_000))?;
    run.record("work.grid_own.ns_per_op", figure);
    let figure = matvec(&mut open(run, SIDE as u32 / 8, 256)?, run.scaled(1000))?;
    run.record("work.grid_matvec.ns_per_op", figure);
    let (bus, count) = (&mut open(run, 64, 256)?, run.scaled(10_000));
    run.record("work.grid_trip.p50_us", trip(bus, count)?);
    run.record("work.grid_reply.p50_us", reply(bus, count)?);
    run.record("work.grid_and_block.ns_per_pair", with_block(bus, count)?);
    Ok(())
}

/// A bus with these blocks if the GPU has room for them, or a small one on the CPU.
fn open(run: &Run, blocks: u32, lanes: u32) -> Result<Bus<Grids>> {
    let Config { backend, device, .. } = run.config;
    let most = if run.on_gpu() { backend.describe(device)?.max_blocks } else { 2 };
    let (blocks, lanes) = (blocks.min(most), if run.on_gpu() { lanes } else { 64 });
    Ok(Bus::open_with(Config { blocks, lanes, ..run.config.clone() })?)
}

fn grid_lanes(bus: &Bus<Grids>) -> usize {
    (bus.config().blocks * bus.config().lanes) as usize
}

fn own(bus: &mut Bus<Grids>, len: usize, count: usize) -> Result<f64> {
    step_ns(bus, len, count, |bus, handler, a, x, y| match handler {
        0 => bus.submit(MixOwn::<0> { a, x: x.read_own(), y: y.write() }),
        1 => bus.submit(MixOwn::<1> { a, x: x.read_own(), y: y.write() }),
        2 => bus.submit(MixOwn::<2> { a, x: x.read_own(), y: y.write() }),
        _ => bus.submit(MixOwn::<3> { a, x: x.read_own(), y: y.write() }),
    })
}

/// The matrices are the graph's: stored whole, but permutations, so that the result is exact.
fn matvec(bus: &mut Bus<Grids>, count: usize) -> Result<f64> {
    let column = |matrix: usize, row: usize| (5 * row + 31 * matrix + 1) % SIDE;
    let mut weights = vec![bf16::ZERO; MATRICES * SIDE * SIDE];
    for (i, row) in weights.chunks_mut(SIDE).enumerate() {
        row[column(i / SIDE, i % SIDE)] = bf16::ONE;
    }
    let (weights, mut expected) = (bus.upload(&weights)?, ramp(SIDE));
    let matrices: Vec<_> = weights.slice(..).chunks(SIDE * SIDE).collect();
    let (mut x, mut y) = (bus.upload(&expected)?, bus.zeroed(Memory::Device, SIDE)?);
    let repeats = 4 * REPEATS + 1;
    let figure = median_ns(repeats, count, || {
        timed(|| {
            for matrix in matrices.iter().cycle().take(count) {
                bus.submit(MatVec { matrix: matrix.read(), x: x.read(), y: y.rows(1) })?;
                std::mem::swap(&mut x, &mut y);
            }
            Ok(bus.finish(TIMEOUT)?)
        })
    })?;
    for step in (0..repeats).flat_map(|_| 0..count) {
        expected = (0..SIDE).map(|row| expected[column(step % MATRICES, row)]).collect();
    }
    ensure!(x.to_vec()? == expected, "the matrix-vector products gave a wrong result");
    Ok(figure)
}

/// Each lane writes a word of device memory.
fn trip(bus: &mut Bus<Grids>, count: usize) -> Result<f64> {
    let (from, mut to) = (bus.upload(&[1])?, bus.zeroed(Memory::Device, grid_lanes(bus))?);
    let trips = round_trips(count, |add| {
        let ticket = bus.submit(Spread { add, from: from.read(), to: to.write() })?;
        Ok(bus.wait(ticket, TIMEOUT)?)
    })?;
    ensure!(to.to_vec()?.iter().all(|&word| word as usize == 1 + count), "a word is wrong");
    Ok(trips.micros(0.5))
}

/// Each lane adds a word to the reply.
fn reply(bus: &mut Bus<Grids>, count: usize) -> Result<f64> {
    let words = bus.upload(&vec![1; grid_lanes(bus)])?;
    let trips = round_trips(count, |add| {
        let sum = bus.call(Total { add, of: words.read_own() })?.wait(TIMEOUT)?;
        ensure!(sum == words.len() as u32 * (1 + add), "the grid's sum is wrong");
        Ok(())
    })?;
    Ok(trips.micros(0.5))
}

/// Every block reads all that the block command wrote, and that reads from every block.
fn with_block(bus: &mut Bus<Grids>, count: usize) -> Result<f64> {
    let (lanes, stride) = (bus.config().lanes as usize, bus.config().blocks);
    let mut narrow = bus.zeroed(Memory::Device, lanes)?;
    let mut wide = bus.zeroed(Memory::Device, grid_lanes(bus))?;
    let figure = median_ns(REPEATS, count, || {
        timed(|| {
            for add in 0..count as u32 {
                bus.submit(Spread { add, from: narrow.read(), to: wide.write() })?;
                bus.submit(Sample { stride, from: wide.read(), to: narrow.write() })?;
            }
            Ok(bus.finish(TIMEOUT)?)
        })
    })?;
    let sum = (REPEATS * count * (count - 1) / 2) as u32;
    ensure!(narrow.to_vec()? == vec![sum; lanes], "grid and block commands gave a wrong result");
    Ok(figure)
}
