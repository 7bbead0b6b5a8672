//! The stock handlers for matrices, beside plain loops on the host.

use sentinel_host::Bus;
use sentinel_kernel::{Block, Warp, Widen, bf16, f16};
use sentinel_ops::{Argmax, MatVec, Peak, PrefixSum, RUN, RunSums, Softmax, TensorOps, Transpose};
use sentinel_suite::patience;

use crate::rig::{Result, Rig, failure};

cases![they_agree_with_the_host, sizes_that_do_not_fit_fail_the_command];

/// Small whole numbers, whose sums and products are exact in any order and at any width.
fn whole_numbers(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.i8(-8..=8).into()).collect()
}

fn they_agree_with_the_host(rig: &Rig) -> Result {
    for (blocks, lanes) in [(1, 256), (3, 96)] {
        let mut bus =
            rig.open_table((), |config| (config.blocks, config.lanes) = (blocks, lanes))?;
        for shape in [[1, 1], [3, 1288], [37, 131], [70, 64]] {
            matvec(&mut bus, shape)?;
            softmax(&mut bus, shape)?;
            transpose(&mut bus, shape)?;
        }
        for len in [0, 1, 1000, RUN, RUN + 1, 7 * RUN + 77] {
            prefix_sum(&mut bus, len)?;
            argmax(&mut bus, len)?;
        }
    }
    Ok(())
}

fn matvec(bus: &mut Bus<TensorOps>, [rows, columns]: [usize; 2]) -> Result {
    let (matrix, x) = (whole_numbers(rows * columns + 1), whole_numbers(columns));
    let (vector, mut y) = (bus.upload(&x)?, bus.upload(&vec![f32::NAN; rows])?);
    // One element in, the matrix is not aligned.
    for start in [0, 1] {
        let part = start..start + rows * columns;
        let dot = |row: &[f32]| row.iter().zip(&x).map(|(a, b)| a * b).sum();
        let products: Vec<f32> = matrix[part.clone()].chunks(columns).map(dot).collect();
        macro_rules! stored_as {
            ($($float:ident),*) => {$(
                let stored = bus.upload(&matrix.iter().map(|&x| $float::narrow(x)).collect::<Vec<_>>())?;
                y.slice_mut(..).zero()?;
                bus.submit(MatVec { matrix: stored.slice(part.clone()).read(), x: vector.read(), y: y.rows(1) })?;
                assert_eq!(y.to_vec()?, products);
            )*};
        }
        stored_as!(f32, f16, bf16);
    }
    Ok(())
}

fn softmax(bus: &mut Bus<TensorOps>, [rows, columns]: [usize; 2]) -> Result {
    // Their own exponentials would overflow.
    let mut scores: Vec<_> = whole_numbers(rows * columns).iter().map(|x| x + 500.0).collect();
    scores.iter_mut().skip(1).step_by(7).for_each(|score| *score = f32::NEG_INFINITY);
    let (x, mut by_warps, mut by_blocks) =
        (bus.upload(&scores)?, bus.upload(&scores)?, bus.upload(&scores)?);
    bus.submit(Softmax::<Warp> { x: x.read(), y: by_warps.rows(columns) })?;
    bus.submit(Softmax::<Block> { x: x.read(), y: by_blocks.rows(columns) })?;
    for result in [by_warps.to_vec()?, by_blocks.to_vec()?] {
        for (scores, result) in scores.chunks(columns).zip(result.chunks(columns)) {
            let exponentials = scores.iter().map(|&x| f64::from(x).exp());
            let sum: f64 = exponentials.clone().sum();
            let close = |(e, &y): (f64, &f32)| (e / sum - f64::from(y)).abs() <= 1e-5 * e / sum;
            assert!(exponentials.zip(result).all(close), "{rows} by {columns}");
        }
    }
    Ok(())
}

fn transpose(bus: &mut Bus<TensorOps>, [rows, columns]: [usize; 2]) -> Result {
    let ramp: Vec<_> = (0..rows * columns).map(|i| i as f32).collect();
    let (from, mut to) = (bus.upload(&ramp)?, bus.upload(&vec![-1.0; ramp.len()])?);
    bus.submit(Transpose { from: from.read(), to: to.tiles(rows) })?;
    let expected = (0..ramp.len()).map(|i| ramp[i % rows * columns + i / rows]);
    assert!(to.to_vec()?.into_iter().eq(expected), "{rows} by {columns}");
    Ok(())
}

fn prefix_sum(bus: &mut Bus<TensorOps>, len: usize) -> Result {
    let mut values = whole_numbers(len);
    let (x, mut y) = (bus.upload(&values)?, bus.upload(&values)?);
    let mut sums = bus.upload(&vec![f32::NAN; len.div_ceil(RUN)])?;
    bus.submit(RunSums { x: x.read(), sums: sums.rows(1) })?;
    bus.submit(PrefixSum { x: x.read(), sums: sums.read(), y: y.ragged_rows(RUN) })?;
    (1..len).for_each(|i| values[i] += values[i - 1]);
    assert_eq!(y.to_vec()?, values);
    Ok(())
}

fn argmax(bus: &mut Bus<TensorOps>, len: usize) -> Result {
    // The greatest comes many times, and only late.
    let mut values = whole_numbers(len);
    values[..len / 2].fill(f32::NEG_INFINITY);
    values.iter_mut().step_by(5).for_each(|value| *value = f32::NAN);
    let value = values.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let index = values.iter().position(|&x| x == value).map_or(u32::MAX, |index| index as u32);
    let x = bus.upload(&values)?;
    assert_eq!(bus.call(Argmax { x: x.read() })?.wait(patience())?, Peak { value, index });
    Ok(())
}

fn sizes_that_do_not_fit_fail_the_command(rig: &Rig) -> Result {
    let mut bus: Bus<TensorOps> = rig.open_table((), |config| config.lanes = 32)?;
    let (x, mut y) = (bus.upload(&[0f32; 3 * RUN])?, bus.upload(&[0f32; 3 * RUN])?);
    let (all, one) = (x.read(), x.slice(..1).read());
    macro_rules! refused {
        ($($command:expr => $text:literal;)*) => {$(
            bus.submit($command)?;
            let failed = failure(bus.finish(patience()));
            assert!(failed.message.contains($text), "{failed}");
            bus.acknowledge(patience())?;
        )*};
    }
    refused! {
        MatVec { matrix: all, x: all, y: y.rows(1) } => "does not fit";
        MatVec { matrix: all, x: one, y: y.rows(2) } => "rows of one";
        Softmax::<Warp> { x: one, y: y.rows(1) } => "differ in length";
        Transpose { from: one, to: y.tiles(1) } => "differ in length";
        RunSums { x: all, sums: y.rows(1) } => "for each run";
        PrefixSum { x: all, sums: one, y: y.rows(RUN) } => "is missing";
        PrefixSum { x: all, sums: all, y: y.rows(1) } => "rows of `RUN`";
        PrefixSum { x: one, sums: all, y: y.rows(RUN) } => "differ in length";
    }
    Ok(())
}
