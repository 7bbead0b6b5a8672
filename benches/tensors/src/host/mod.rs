//! Runs each piece of work both ways, checks that they agree, and times them.
#![allow(unsafe_code)]

/// Launches a kernel of `kernels` with `LANES` threads in each block of `grid`.
macro_rules! launch {
    ($kernels:expr, $name:expr, $grid:expr, $($argument:expr),*) => {{
        let (kernel, lanes) = ($kernels.kernel($name)?, crate::handlers::LANES as u32);
        // SAFETY: each caller gives its kernel the grid and sizes that it needs, and waits for each replay.
        unsafe { kernel.launch($grid, lanes, [$(&$argument),*]) }?
    }};
}

mod argmax;
mod steps;
mod transformer;

use anyhow::{Result, ensure};
use sentinel_bench::{Group, Ordinary, Run};
use sentinel_host::{Bus, Config, Table};

use crate::handlers::{LANES, Steps};

/// The group `tensors`.
pub const GROUPS: &[Group] = &[Group { name: "tensors", measure }];

fn measure(run: &mut Run) -> Result<()> {
    if !run.on_gpu() {
        return Ok(());
    }
    // Rust has no launch bounds, and without them `ptxas` saves registers by delaying loads.
    let bound = |function: &str| match function.contains(".entry ") {
        true => {
            function.replacen(")\n{\n", &format!(")\n.maxntid {LANES}\n.minnctapersm 1\n{{\n"), 1)
        }
        false => function.to_owned(),
    };
    let functions = Steps::PTX.split_inclusive("\n}\n");
    let ptx: String =
        functions.filter(|code| !code.contains(".entry sentinel_")).map(bound).collect();
    let Some(kernels) = Ordinary::overlapping(run.config.device, &ptx)? else {
        eprintln!("skipping the tensors: this GPU has no programmatic dependent launch");
        return Ok(());
    };
    // One that fails does not stop the others.
    [steps::measure(run, &kernels), transformer::measure(run, &kernels)].into_iter().collect()
}

/// A bus on `blocks` blocks, or on as many as the GPU has.
fn open<T: Table<State = ()>>(run: &Run, blocks: u32) -> Result<Bus<T>> {
    let blocks = blocks.min(run.config.backend.describe(run.config.device)?.max_blocks);
    Ok(Bus::open_with(Config { blocks, lanes: LANES as u32, ..run.config.clone() })?)
}

/// Records the bus's figure and the graph's.
fn record(run: &mut Run, name: &str, unit: &str, [bus, graph]: [f64; 2]) {
    run.record(format!("tensors.{name}.{unit}").leak(), bus);
    run.record(format!("tensors.{name}.graph_{unit}").leak(), graph);
}

/// Numbers from `-limit` to `limit`.
fn noise(len: usize, limit: f32) -> impl Iterator<Item = f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(move |_| (2.0 * random.f32() - 1.0) * limit)
}

fn agree(name: &str, bus: &[f32], graph: &[f32]) -> Result<()> {
    let scale = bus.iter().fold(0f32, |max, x| max.max(x.abs()));
    let close = bus.iter().zip(graph).all(|(a, b)| (a - b).abs() <= 1e-4 * scale);
    ensure!(close && scale > 0.0, "the bus and the graph disagree on {name}");
    Ok(())
}
