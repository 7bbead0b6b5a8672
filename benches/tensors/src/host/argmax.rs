//! The round trip of an argmax, whose answer the host needs.

use anyhow::{Result, ensure};
use sentinel_bench::{Ordinary, Run, TIMEOUT, round_trips};
use sentinel_host::{Buffer, Bus};
use sentinel_ops::{Argmax, Peak};

use super::{noise, record};
use crate::handlers::Steps;

const TRIPS: usize = 300;
/// The elements that a block of the kernel `peaks` takes.
pub const PEAK_RUN: usize = 8192;

pub fn measure(run: &mut Run, bus: &mut Bus<Steps>, kernels: &Ordinary, len: usize) -> Result<()> {
    let x: Buffer<f32> = bus.upload(&noise(len, 1.0).collect::<Vec<_>>())?;
    let blocks = len.div_ceil(PEAK_RUN);
    let (peaks, answer) = (bus.upload(&vec![Peak::NONE; blocks])?, bus.pinned(&[Peak::NONE])?);
    let mut peak = Peak::NONE;
    let on_bus = round_trips(TRIPS, |_| {
        peak = bus.call(Argmax { x: x.read() })?.wait(TIMEOUT)?;
        Ok(())
    })?;
    bus.park(TIMEOUT)?;
    let graph = kernels.capture(|| {
        let to = if blocks == 1 { answer.address() } else { peaks.address() };
        launch!(kernels, "peaks", blocks as u32, x.address(), to, len as u32);
        if blocks > 1 {
            launch!(kernels, "peak_of_peaks", 1, to, answer.address(), blocks as u32);
        }
        Ok(())
    })?;
    let in_graph = round_trips(TRIPS, |_| graph.run(&kernels.stream))?;
    ensure!(answer.as_slice()? == [peak], "the bus and the graph disagree on an argmax");
    record(run, &format!("argmax_{len}"), "p50_us", [on_bus.micros(0.5), in_graph.micros(0.5)]);
    Ok(())
}
