//! Rows, tiles, warps, declared scratch memory and half floats.

use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};

use sentinel_host::{Buffer, Bus, Cause, Error};
use sentinel_kernel::{Block, Matrix, Thread, Warp, bf16, f16, width};
use sentinel_suite::patience;
use sentinel_suite_extras::parts::*;

use crate::rig::{Result, Rig, failure, ramp};

cases![
    each_element_of_a_row_or_tile_has_one_owner,
    rows_that_do_not_fit_are_refused,
    a_matrix_keeps_to_its_edges,
    warps_and_blocks_scan_in_order,
    a_lane_at_its_warps_barrier_is_missed_at_its_blocks,
    declared_scratch_keeps_its_fields_and_its_warps_apart,
    half_floats_convert_as_the_half_crate_does,
    fast_maths_is_as_exact_as_it_says,
];

/// Three blocks of three warps.
fn open(rig: &Rig) -> Result<Bus<Parts>> {
    rig.open_table((), |config| (config.blocks, config.lanes) = (3, 96))
}

/// Checks that `len` elements have their marks, and that the one after them has none.
#[track_caller]
fn assert_marked(buffer: &Buffer<u32>, len: usize, columns: usize) -> Result {
    let marks = (0..len).map(|i| mark(i / columns, i % columns)).chain([0]);
    assert!(buffer.to_vec()?.into_iter().eq(marks), "{len} in rows of {columns}");
    Ok(())
}

fn each_element_of_a_row_or_tile_has_one_owner(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    for (len, columns) in [(0, 5), (700, 1), (1000, 33), (1000, 97), (40, 300)] {
        macro_rules! rows {
            ($($owner:ident in $($scope:ident),*;)*) => {$($(
                let mut x = bus.upload(&vec![0; len + 1])?;
                let rows = x.slice_mut(..len).ragged_rows::<$owner>(columns);
                bus.submit(MarkRows(rows, PhantomData::<width::$scope>))?;
                assert_marked(&x, len, columns)?;
            )*)*};
        }
        rows!(Thread in Thread, Warp, Grid; Warp in Warp, Block, Grid; Block in Block, Grid;);

        let (mut x, mut reversed) = (bus.upload(&ramp(len))?, ramp(len));
        bus.submit(ReverseRows(x.ragged_rows(columns)))?;
        reversed.chunks_mut(columns).for_each(<[u32]>::reverse);
        assert_eq!(x.to_vec()?, reversed);
    }
    for (rows, columns) in [(0, 3), (1, 1), (13, 24), (200, 2), (2, 200), (53, 75)] {
        let len = rows * columns;
        macro_rules! tiles {
            ($($owner:ident),*) => {$(
                let (mut x, mut y) = (bus.upload(&vec![0; len + 1])?, bus.upload(&vec![0; len + 1])?);
                bus.submit(MarkTiles::<$owner>(x.slice_mut(..len).tiles(columns), y.slice_mut(..len).tiles(columns)))?;
                assert_marked(&x, len, columns)?;
                assert_marked(&y, len, columns)?;
            )*};
        }
        tiles!(Thread, Warp, Block);
    }
    Ok(())
}

/// The message with which `mistake` panics.
fn refusal<T>(mistake: impl FnOnce() -> T) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(mistake)).err().expect("a panic");
    let fixed = payload.downcast_ref::<&str>().map(ToString::to_string);
    fixed.or(payload.downcast_ref().cloned()).expect("a message")
}

fn rows_that_do_not_fit_are_refused(rig: &Rig) -> Result {
    let mut x = open(rig)?.upload(&ramp(10))?;
    assert_eq!(x.rows::<Warp>(5).shape(), [2, 5]);
    assert_eq!(x.ragged_rows::<Warp>(4).shape(), [3, 4]);
    assert_eq!(refusal(|| x.rows::<Warp>(4).len()), "10 elements do not make rows of 4");
    assert_eq!(refusal(|| x.tiles::<Warp, 2, 2>(4).len()), "10 elements do not make rows of 4");
    assert_eq!(refusal(|| x.ragged_rows::<Warp>(0).len()), "a row cannot have 0 elements");
    assert!(refusal(|| x.ragged_rows::<Warp>(1 << 32).len()).contains("cannot have"));
    Ok(())
}

fn a_matrix_keeps_to_its_edges(_: &Rig) -> Result {
    let elements = ramp(6);
    let matrix = Matrix::new(&elements, [2, 3]);
    assert_eq!((matrix[[1, 0]], matrix.row(1), matrix.get([0, 3])), (3, &elements[3..], None));
    let near = |at, by| *matrix.clamped(at, by);
    assert_eq!(
        [near([0, 1], [-1, -1]), near([0, 1], [1, 5]), near([1 << 32, 0], [0, 1])],
        [0, 5, 4]
    );
    assert!(refusal(|| matrix[[0, 3]]).contains("no such element"));
    assert!(refusal(|| matrix.row(2)).contains("no such row"));
    assert!(refusal(|| Matrix::new(&elements, [(1 << 63) + 3, 2])).contains("more or fewer"));
    assert!(refusal(|| Matrix::<u32>::new(&[], [3, 0]).clamped([0, 0], [0, 0])).contains("empty"));
    Ok(())
}

fn warps_and_blocks_scan_in_order(rig: &Rig) -> Result {
    let (mut bus, mut random) = (open(rig)?, fastrand::Rng::with_seed(1));
    let maps: Vec<_> = (0..3 * 96).map(|_| [random.u32(..) | 1, random.u32(..)]).collect();
    let mut results = bus.upload(&maps.iter().map(|&map| [map; 5]).collect::<Vec<_>>())?;
    bus.submit(Collectives(results.write()))?;
    let all = |from: usize, to: usize| maps[from..to].iter().copied().fold([1, 0], compose);
    for (lane, result) in results.to_vec()?.into_iter().enumerate() {
        let (warp, block) = (lane / 32 * 32, lane / 96 * 96);
        let ballot = (0..32).map(|bit| (maps[warp + bit][1] % 2) << bit).sum();
        let others = [ballot, (warp - block + 32) as u32];
        let expected = [
            all(warp, lane),
            all(warp, warp + 32),
            all(block, lane),
            all(block, block + 96),
            others,
        ];
        assert_eq!(result, expected, "lane {lane}");
    }
    Ok(())
}

fn a_lane_at_its_warps_barrier_is_missed_at_its_blocks(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    for at_the_warps in [1, 32, 40, 95] {
        bus.submit(Split(at_the_warps))?;
        assert_eq!(failure(bus.finish(patience())).cause, Cause::Diverged);
        bus.acknowledge(patience())?;
        bus.submit(Split(0))?;
        bus.submit(Split(96))?;
        bus.finish(patience())?;
    }
    Ok(())
}

fn declared_scratch_keeps_its_fields_and_its_warps_apart(rig: &Rig) -> Result {
    // Each of three warps needs six times 256 bytes.
    let open = |bytes| {
        let config = sentinel_host::Config { lanes: 96, scratch_bytes: bytes, ..rig.config() };
        Bus::<Parts>::open_with(config)
    };
    assert_error!(open(4607), Error::Invalid(_), "`Neighbours`", "at least 4608");
    let mut bus = open(4608)?;
    let mut wave = bus.wave();
    for salt in 0..20 {
        wave.submit(Neighbours(100 * salt, 1))?;
    }
    bus.finish(patience())?;
    if rig.scale(true, false) {
        bus.submit(Neighbours(0, 0))?;
        assert!(failure(bus.finish(patience())).to_string().contains("no barrier between"));
    }
    Ok(())
}

fn half_floats_convert_as_the_half_crate_does(rig: &Rig) -> Result {
    // Every half, and every `f32` at, beside and between the places where either kind rounds.
    let words = (0..=0xffff).flat_map(|half: u32| {
        [half, 0, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001].map(|low| half << 16 | low)
    });
    let (words, mut bus) = (words.collect::<Vec<_>>(), open(rig)?);
    let (input, mut results) = (bus.upload(&words)?, bus.upload(&vec![[0; 6]; words.len()])?);
    bus.submit(Convert(input.read(), results.write()))?;
    for (word, result) in words.into_iter().zip(results.to_vec()?) {
        assert_eq!(result, convert(word), "{word:#x} differs between the backends");
        let (low, high, float) = (word as u16, (word >> 16) as u16, f32::from_bits(word));
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        let [a, b, c, d, narrow, brain] = result;
        let pairs = [
            (f32::from_bits(a), f16::from_bits(low).to_f32()),
            (f32::from_bits(b), f16::from_bits(high).to_f32()),
            (f32::from_bits(c), bf16::from_bits(low).to_f32()),
            (f32::from_bits(d), bf16::from_bits(high).to_f32()),
            (f16::from_bits(narrow as u16).to_f32(), f16::from_f32(float).to_f32()),
            (bf16::from_bits(brain as u16).to_f32(), bf16::from_f32(float).to_f32()),
        ];
        assert!(pairs.iter().all(|&(ours, theirs)| same(ours, theirs)), "{word:#x}: {pairs:?}");
    }
    Ok(())
}

fn fast_maths_is_as_exact_as_it_says(rig: &Rig) -> Result {
    let (mut bus, mut random) = (open(rig)?, fastrand::Rng::with_seed(2));
    let inputs = (0..20_000).map(|_| {
        let (mut input, unit) = ([0.0; 10], 2.0 * random.f32() - 1.0);
        let x = 80.0 * unit.powi(3);
        input[..3].copy_from_slice(&[x, unit * std::f32::consts::PI, x.exp()]);
        input
    });
    let inputs: Vec<_> = inputs.collect();
    let mut results = bus.upload(&inputs)?;
    bus.submit(Approximate(results.write()))?;
    for (input, result) in inputs.into_iter().zip(results.to_vec()?) {
        let [x, angle, y, ..] = input.map(f64::from);
        let relative = [x.exp(), x.exp2(), y.sqrt(), 1.0 / y.sqrt(), 1.0 / y];
        let absolute = [y.ln(), y.log2(), angle.sin(), angle.cos(), x.tanh()];
        for (i, exact) in relative.into_iter().chain(absolute).enumerate() {
            let scale = if i < relative.len() { exact } else { exact.abs().max(1.0) };
            let error = (f64::from(result[i]) - exact).abs() / scale;
            assert!(error < if i == 0 { 1e-5 } else { 1e-6 }, "function {i} at {x}: {error}");
        }
    }
    Ok(())
}
