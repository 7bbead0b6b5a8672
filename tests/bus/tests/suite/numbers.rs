//! What handlers compute with: the stock ones, atomics, maths, state and printing.

use std::fmt::Debug;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};

use fastrand::Rng;
use sentinel_host::{Bus, Cause, Memory, Pod};
use sentinel_kernel::math::Float;
use sentinel_kernel::{AtomicInteger, AtomicNumber, Serves, bytemuck};
use sentinel_ops::{CopyTo, Fill, Ops, Saxpy, Sum, VectorAdd};
use sentinel_suite::{Histogram, patience};
use sentinel_suite_extras::*;

use crate::rig::{Result, Rig, failure};

cases![
    stock_handlers_work_at_every_length,
    stock_handlers_refuse_unequal_lengths,
    a_grid_scatters_into_a_histogram,
    each_atomic_operation_works_on_each_type,
    maths_has_the_bits_of_the_host,
    handlers_read_the_state_beside_those_of_other_crates,
    a_floats_low_bits_are_stored_as_bits,
    handlers_print,
];

fn open_extras(rig: &Rig) -> Result<Bus<Extras>> {
    let gains = std::array::from_fn(|i| !(i as u64));
    rig.open_table(gains, |config| config.blocks = 2)
}

fn stock_handlers_work_at_every_length(rig: &Rig) -> Result {
    for (blocks, memory) in [(1, Memory::Pinned), (3, Memory::Device)] {
        let mut bus = rig.open_table::<Ops>((), |config| config.blocks = blocks)?;
        for len in [0, 1, 31, 256, 257, 2047, 2048, 6145, 40_003] {
            let ramp: Vec<_> = (0..len).map(|i| (i % 100) as f32).collect();
            let x = bus.upload(&ramp)?;
            // The last element of each is a guard.
            let (mut y, mut z) = (bus.zeroed(memory, len + 1)?, bus.zeroed(memory, len + 1)?);
            let (mut y_part, mut z_part) = (y.slice_mut(..len), z.slice_mut(..len));
            let to = y_part.reborrow().write();
            bus.submit(Fill { to, value: 0.5f32 })?;
            bus.submit(Saxpy { a: 2.0, x: x.read(), y: y_part.reborrow().write() })?;
            bus.submit(VectorAdd {
                a: x.read(),
                b: y_part.shared().read(),
                sum: z_part.reborrow().write(),
            })?;
            bus.submit(CopyTo::<u8> {
                from: z_part.shared().cast()?.read(),
                to: y_part.cast()?.write(),
            })?;
            let sum = bus.call(Sum { x: x.read() })?;
            let expected: Vec<_> = ramp.iter().map(|x| 3.0 * x + 0.5).chain([0.0]).collect();
            assert!(y.to_vec()? == expected && z.to_vec()? == expected, "{len}");
            assert_eq!(sum.wait(patience())?, ramp.iter().sum::<f32>());
        }
    }
    Ok(())
}

fn stock_handlers_refuse_unequal_lengths(rig: &Rig) -> Result {
    let mut bus = rig.open_table::<Ops>((), |_| {})?;
    let (long, mut short) = (bus.upload(&[1.0f32; 4])?, bus.upload(&[0.0f32; 3])?);
    let (a, x) = (1.0, long.read());
    let y = short.write();
    bus.submit(Saxpy { a, x, y })?;
    let to = short.write();
    bus.submit(CopyTo { from: x, to })?;
    let sum = short.write();
    bus.submit(VectorAdd { a: x, b: x, sum })?;
    let failure = failure(short.to_vec());
    assert!(failure.handler == "Saxpy" && failure.message.contains("differ in length"));
    assert_eq!(bus.acknowledge(patience())?.map(|f| f.count), Some(3));
    assert_eq!(short.to_vec()?, [0.0; 3]);
    Ok(())
}

fn a_grid_scatters_into_a_histogram(rig: &Rig) -> Result {
    let (mut bus, mut rng) = (rig.open_wide()?, Rng::with_seed(1));
    let values: Vec<_> = (0..20_000).map(|_| rng.u32(..10)).collect();
    let count = |bin| values.iter().filter(|&&value| value == bin).count() as u32;
    for memory in [Memory::Device, Memory::Pinned] {
        let (values, mut bins) = (bus.upload(&values)?, bus.zeroed(memory, 10)?);
        let (mut wave, handle) = (bus.wave(), bins.atomics());
        for half in values.slice(..).chunks(10_000) {
            wave.submit(Histogram(half.read(), handle))?;
        }
        assert_eq!(bins.to_vec()?, (0..10).map(count).collect::<Vec<_>>());
    }
    Ok(())
}

fn check_fold<T>(bus: &mut Bus<Extras>, mut random: impl FnMut() -> T) -> Result
where
    T: AtomicInteger + Debug + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
    Extras: Serves<fn(Fold<T>)>,
{
    // Few values leave bits to tell `and` and `or` by, and many make lanes collide.
    for len in [3, 2000] {
        let values: Vec<_> = (0..len).map(|_| random()).collect();
        let (input, mut cells) = (bus.upload(&values[1..])?, bus.upload(&[values[0]; 5])?);
        bus.submit(Fold { values: input.read(), cells: cells.atomics() })?;
        let folds: [fn(T, T) -> T; 5] = [T::min, T::max, T::bitand, T::bitor, T::bitxor];
        let expected = folds.map(|fold| values.iter().copied().reduce(fold).unwrap());
        assert_eq!(cells.to_vec()?, expected);
    }
    Ok(())
}

fn check_sums<T>(bus: &mut Bus<Extras>) -> Result
where
    T: AtomicNumber + Debug + PartialEq + Add<Output = T> + From<u16>,
    Extras: Serves<fn(Accumulate<T>)>,
{
    let values: Vec<_> = (0..700).map(|i| T::from(i % 90)).collect();
    let (input, mut cells) = (bus.upload(&values)?, bus.zeroed::<T>(Memory::Device, 4)?);
    bus.submit(Accumulate { values: input.read(), cells: cells.atomics() })?;
    let (cells, sum) = (cells.to_vec()?, values.into_iter().reduce(T::add).unwrap());
    assert_eq!([cells[0], cells[1], cells[2] + cells[3]], [sum; 3]);
    Ok(())
}

fn each_atomic_operation_works_on_each_type(rig: &Rig) -> Result {
    let (mut bus, mut rng) = (open_extras(rig)?, Rng::with_seed(2));
    check_fold(&mut bus, || rng.u32(..))?;
    check_fold(&mut bus, || rng.i32(..))?;
    check_fold(&mut bus, || rng.u64(..))?;
    check_fold(&mut bus, || rng.i64(..))?;
    check_sums::<u32>(&mut bus)?;
    check_sums::<i64>(&mut bus)?;
    check_sums::<f32>(&mut bus)?;
    check_sums::<f64>(&mut bus)
}

fn check_maths<F>(bus: &mut Bus<Extras>, mut any_bits: impl FnMut() -> F) -> Result
where
    F: Pod + Float + Debug + From<f32> + Into<f64> + Mul<Output = F> + Add<Output = F>,
    Extras: Serves<fn(Evaluate<F>)>,
{
    let special = [0.0, -0.0, 0.5, 1.0, -1.0, 2.5, 1e-42, 1e30, f32::INFINITY, f32::NAN];
    let mut pairs: Vec<_> =
        special.iter().flat_map(|&x| special.map(|y| [x.into(), y.into()])).collect();
    pairs.extend((-1000..1000).map(|i| [(i as f32 / 137.0).into(), (i as f32 / 300.0).into()]));
    pairs.extend((0..2000).map(|_| [any_bits(), any_bits()]));
    let (input, mut results) = (bus.upload(&pairs)?, bus.pinned_zeroed(pairs.len())?);
    bus.submit(Evaluate { pairs: input.read(), results: results.write() })?;
    for (&pair, found) in pairs.iter().zip(results.as_slice()?) {
        for (function, (found, expected)) in found.iter().zip(every_function(pair)).enumerate() {
            let same = bytemuck::bytes_of(found) == bytemuck::bytes_of(&expected)
                || (*found).into().is_nan() && expected.into().is_nan();
            assert!(same, "function {function} of {pair:?}: {found:?}, not {expected:?}");
        }
    }
    Ok(())
}

fn maths_has_the_bits_of_the_host(rig: &Rig) -> Result {
    let (mut bus, mut rng) = (open_extras(rig)?, Rng::with_seed(3));
    check_maths(&mut bus, || f32::from_bits(rng.u32(..)))?;
    check_maths(&mut bus, || f64::from_bits(rng.u64(..)))?;
    let [sin, exp, sqrt, ..] = every_function([0.7f64, 0.0]);
    let errors = [sin - 0.7f64.sin(), exp - 0.7f64.exp(), sqrt - 0.7f64.sqrt()];
    assert!(errors.iter().all(|error| error.abs() < 1e-15));
    Ok(())
}

fn handlers_read_the_state_beside_those_of_other_crates(rig: &Rig) -> Result {
    let mut bus = open_extras(rig)?;
    let x = bus.upload(&[1.5; 10])?;
    assert_eq!(bus.call(Sum { x: x.read() })?.wait(patience())?, 15.0);
    for index in 0..40 {
        assert_eq!(bus.call(Gain(index))?.wait(patience())?, !u64::from(index));
    }
    let beyond = bus.call(Gain(40))?.wait(patience());
    assert_eq!(failure(beyond).cause, Cause::Panicked);
    Ok(())
}

fn a_floats_low_bits_are_stored_as_bits(rig: &Rig) -> Result {
    let (mut bus, floats) = (open_extras(rig)?, [0.1f32, 1234.567, -3.3]);
    let (input, mut bits) = (bus.upload(&floats)?, bus.upload(&[0; 3])?);
    bus.submit(LowBits(input.read(), bits.write()))?;
    assert_eq!(bits.to_vec()?, floats.map(|x| (x + x).to_bits() as u16));
    Ok(())
}

fn handlers_print(rig: &Rig) -> Result {
    let output = rig.apart(&[], || {
        let mut bus = open_extras(rig)?;
        bus.submit(Say(0xbeef))?;
        Ok(bus.shutdown(patience())?)
    })?;
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    let expected = [0, 1].map(|lane| format!("lane {lane} says 0xbeef, 100%s"));
    assert_eq!(lines, expected);
    Ok(())
}
