//! `graph.pdl_*`: chains of dependent kernels in a graph, with programmatic dependent launch.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};
use kernels::SIDE;
use sentinel_bench::{Graph, Group, Ordinary, Run, TIMEOUT, median_ns, timed};
use sentinel_host::{Buffer, Bus};
use sentinel_ops::Ops;

pub const GROUPS: &[Group] = &[Group { name: "graphs", measure }];

const STEPS: usize = 1000;
const REPLAYS: usize = 21;
const MATRICES: usize = 24;

fn measure(run: &mut Run) -> Result<()> {
    if !run.on_gpu() {
        return Ok(());
    }
    // Rust has no launch bounds, and without them `ptxas` saves registers by delaying loads.
    let ptx = kernels::PTX
        .replace("matvec_param_2\n)\n", "matvec_param_2\n)\n.maxntid 256\n.minnctapersm 1\n");
    let Some(kernels) = Ordinary::overlapping(run.config.device, &ptx)? else {
        eprintln!("skipping the graphs: this GPU has no programmatic dependent launch");
        return Ok(());
    };
    // This bus stays parked, and only lends memory.
    let bus = Bus::<Ops>::open_with(run.config.clone())?;
    bus.park(TIMEOUT)?;
    run.record("graph.pdl_256.ns_per_op", blend(&bus, &kernels, 256)?);
    run.record("graph.pdl_65536.ns_per_op", blend(&bus, &kernels, 65_536)?);
    let plain = matvec(&bus, &kernels, "matvec")?;
    let prefetching = matvec(&bus, &kernels, "prefetching_matvec")?;
    eprintln!("matvec takes {plain:.0} ns, and {prefetching:.0} with its weights prefetched");
    run.record("graph.pdl_matvec.ns_per_op", plain.min(prefetching));
    Ok(())
}

/// Two vectors, each of which is in turn computed from the other.
struct Vectors([Buffer<f32>; 2]);

impl Vectors {
    fn new(bus: &Bus<Ops>, len: usize) -> Result<Self> {
        let ramp: Vec<_> = (0..len).map(|i| (i % 251) as f32).collect();
        Ok(Self([bus.upload(&ramp)?, bus.upload(&ramp)?]))
    }

    /// The addresses of what a step reads and of what it writes.
    fn at(&self, step: usize) -> (u64, u64) {
        (self.0[step % 2].address(), self.0[1 - step % 2].address())
    }

    /// Checks one replay against `reference` for each step, and gives a step's nanoseconds.
    fn time(
        &self,
        graph: &Graph,
        kernels: &Ordinary,
        reference: impl Fn(usize, &[f32], &mut [f32]),
    ) -> Result<f64> {
        let (mut x, mut y) = (self.0[0].to_vec()?, self.0[1].to_vec()?);
        for step in 0..STEPS {
            reference(step, &x, &mut y);
            std::mem::swap(&mut x, &mut y);
        }
        graph.run(&kernels.stream)?;
        ensure!(self.0[0].to_vec()? == x, "the graph gave a wrong result");
        median_ns(REPLAYS, STEPS, || timed(|| graph.run(&kernels.stream)))
    }
}

fn blend(bus: &Bus<Ops>, kernels: &Ordinary, len: usize) -> Result<f64> {
    let blend = kernels.kernel("blend")?;
    let (vectors, blocks) = (Vectors::new(bus, len)?, len as u32 / 256);
    let graph = kernels.capture(|| {
        (0..STEPS).try_for_each(|step| {
            let (x, y) = vectors.at(step);
            // SAFETY: the grid has a thread for each element, and each replay is waited for.
            unsafe { blend.launch(blocks, 256, [&x, &y, &(step as f32)]) }
        })
    })?;
    vectors.time(&graph, kernels, |step, x, y| {
        y.iter_mut().zip(x).for_each(|(y, x)| *y = x * 0.5 + *y * 0.25 + step as f32);
    })
}

/// The matrices are stored whole, but are permutations, so that the result is exact.
fn matvec(bus: &Bus<Ops>, kernels: &Ordinary, name: &str) -> Result<f64> {
    const BF16_ONE: u16 = 0x3f80;
    let column = |matrix: usize, row: usize| (5 * row + 31 * matrix + 1) % SIDE;
    let mut weights = vec![0; MATRICES * SIDE * SIDE];
    for (i, row) in weights.chunks_mut(SIDE).enumerate() {
        row[column(i / SIDE, i % SIDE)] = BF16_ONE;
    }
    let matvec = kernels.kernel(name)?;
    let (vectors, weights) = (Vectors::new(bus, SIDE)?, bus.upload(&weights)?);
    let graph = kernels.capture(|| {
        (0..STEPS).try_for_each(|step| {
            let ((x, y), matrix) =
                (vectors.at(step), weights.slice(step % MATRICES * SIDE * SIDE..).address());
            // SAFETY: the grid has a warp for each row, and each replay is waited for.
            unsafe { matvec.launch(SIDE as u32 / 8, 256, [&matrix, &x, &y]) }
        })
    })?;
    vectors.time(&graph, kernels, |step, x, y| {
        y.iter_mut().enumerate().for_each(|(row, y)| *y = x[column(step % MATRICES, row)] + 1.0);
    })
}
