//! Chains of one kind of step, each of which reads what the last wrote.

use anyhow::Result;
use sentinel_bench::{Ordinary, Run, TIMEOUT, median_ns, timed};
use sentinel_host::{Buffer, Bus};
use sentinel_kernel::{Block, Warp, bf16};
use sentinel_ops::{MatVec, PrefixSum, RUN, RunSums, Softmax, Transpose};

use super::{agree, argmax, noise, open, record};
use crate::handlers::{Stencil, Steps};

const STEPS: usize = 200;
const REPEATS: usize = 11;

pub fn measure(run: &mut Run, kernels: &Ordinary) -> Result<()> {
    [small(run, kernels), large(run, kernels)].into_iter().collect()
}

fn small(run: &mut Run, kernels: &Ordinary) -> Result<()> {
    let mut chains = Chains { bus: open(run, 32)?, run, kernels };
    let outcomes = [
        chains.softmax([48, 200]),
        chains.matvec(248),
        chains.transpose([96, 200]),
        chains.scan(900),
        chains.stencil([120, 130]),
        argmax::measure(chains.run, &mut chains.bus, kernels, 5000),
    ];
    outcomes.into_iter().collect()
}

fn large(run: &mut Run, kernels: &Ordinary) -> Result<()> {
    let mut chains = Chains { bus: open(run, u32::MAX)?, run, kernels };
    let outcomes = [
        chains.softmax([500, 1100]),
        chains.matvec(2000),
        chains.transpose([600, 900]),
        chains.scan(300_000),
        chains.stencil([700, 750]),
        argmax::measure(chains.run, &mut chains.bus, kernels, 400_000),
    ];
    outcomes.into_iter().collect()
}

struct Chains<'a> {
    run: &'a mut Run,
    bus: Bus<Steps>,
    kernels: &'a Ordinary,
}

impl Chains<'_> {
    /// Times a step from one vector of `len` to another, as a command and as launches.
    fn compare(
        &mut self,
        name: String,
        len: usize,
        mut submit: impl FnMut(&mut Bus<Steps>, &Buffer<f32>, &mut Buffer<f32>) -> Result<()>,
        launch: impl Fn(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let Self { run, bus, kernels } = self;
        let start: Vec<_> = noise(len, 1.0).collect();
        let (mut x, mut y, z) = (bus.upload(&start)?, bus.upload(&start)?, bus.upload(&start)?);
        submit(bus, &x, &mut y)?;
        bus.park(TIMEOUT)?;
        kernels.capture(|| launch(x.address(), z.address()))?.run(&kernels.stream)?;
        agree(&name, &y.to_vec()?, &z.to_vec()?)?;

        let (from, to) = (x.address(), y.address());
        let graph = kernels
            .capture(|| (0..STEPS / 2).try_for_each(|_| launch(from, to).and(launch(to, from))))?;
        let in_graph = median_ns(REPEATS, STEPS, || timed(|| graph.run(&kernels.stream)))?;
        let on_bus = median_ns(REPEATS, STEPS, || {
            timed(|| {
                for _ in 0..STEPS / 2 {
                    submit(bus, &x, &mut y)?;
                    submit(bus, &y, &mut x)?;
                }
                Ok(bus.finish(TIMEOUT).map(drop)?)
            })
        })?;
        record(run, &name, "ns_per_op", [on_bus, in_graph]);
        Ok(())
    }

    fn softmax(&mut self, [rows, columns]: [usize; 2]) -> Result<()> {
        let (kernels, short) = (self.kernels, columns <= 256);
        let (kernel, blocks) =
            if short { ("softmax_warps", rows / 8) } else { ("softmax_blocks", rows) };
        self.compare(
            format!("softmax_{rows}x{columns}"),
            rows * columns,
            |bus, x, y| {
                match short {
                    true => bus.submit(Softmax::<Warp> { x: x.read(), y: y.rows(columns) })?,
                    false => bus.submit(Softmax::<Block> { x: x.read(), y: y.rows(columns) })?,
                };
                Ok(())
            },
            |x, y| {
                launch!(kernels, kernel, blocks as u32, x, y, columns as u32);
                Ok(())
            },
        )
    }

    fn matvec(&mut self, side: usize) -> Result<()> {
        let weights = noise(side * side, (3.0 / side as f32).sqrt()).map(bf16::from_f32);
        let (matrix, kernels) = (self.bus.upload(&weights.collect::<Vec<_>>())?, self.kernels);
        let kernel = if side <= 512 { "matvec_512" } else { "matvec_2048" };
        self.compare(
            format!("matvec_{side}"),
            side,
            |bus, x, y| {
                bus.submit(MatVec { matrix: matrix.read(), x: x.read(), y: y.rows(1) })?;
                Ok(())
            },
            |x, y| {
                launch!(kernels, kernel, side as u32 / 8, matrix.address(), x, y, side as u32);
                Ok(())
            },
        )
    }

    fn transpose(&mut self, [rows, columns]: [usize; 2]) -> Result<()> {
        let (kernels, grid) =
            (self.kernels, (columns.div_ceil(32) as u32, rows.div_ceil(32) as u32));
        self.compare(
            format!("transpose_{rows}x{columns}"),
            rows * columns,
            |bus, from, to| {
                bus.submit(Transpose { from: from.read(), to: to.tiles(rows) })?;
                Ok(())
            },
            |from, to| {
                launch!(kernels, "transpose", grid, from, to, rows as u32, columns as u32);
                Ok(())
            },
        )
    }

    fn scan(&mut self, len: usize) -> Result<()> {
        let (kernels, runs) = (self.kernels, len.div_ceil(RUN));
        let mut sums = self.bus.upload(&vec![0.0; runs])?;
        let address = sums.address();
        self.compare(
            format!("scan_{len}"),
            len,
            |bus, x, y| {
                if runs > 1 {
                    bus.submit(RunSums { x: x.read(), sums: sums.rows(1) })?;
                }
                bus.submit(PrefixSum { x: x.read(), sums: sums.read(), y: y.ragged_rows(RUN) })?;
                Ok(())
            },
            |x, y| {
                if runs > 1 {
                    launch!(kernels, "run_sums", runs as u32, x, address, len as u32);
                }
                launch!(kernels, "prefix_sum", runs as u32, x, address, y, len as u32);
                Ok(())
            },
        )
    }

    fn stencil(&mut self, [rows, columns]: [usize; 2]) -> Result<()> {
        let (kernel, height) = if rows <= 256 { ("stencil_1", 4) } else { ("stencil_4", 16) };
        let (kernels, grid) =
            (self.kernels, (columns.div_ceil(64) as u32, rows.div_ceil(height) as u32));
        self.compare(
            format!("stencil_{rows}x{columns}"),
            rows * columns,
            |bus, from, to| {
                bus.submit(Stencil { from: from.read(), to: to.tiles(columns) })?;
                Ok(())
            },
            |from, to| {
                launch!(kernels, kernel, grid, from, to, rows as u32, columns as u32);
                Ok(())
            },
        )
    }
}
