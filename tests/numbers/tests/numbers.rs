//! Runs every operation on edge and random values, and compares its bits with the host's.

use std::fmt::Write;

use fastrand::Rng;
use libtest_mimic::{Arguments, Failed, Trial};
use sentinel_host::{Backend, Bus, Config, Memory};
use sentinel_kernel::{Serves, Table};
use sentinel_test_numbers::*;

/// The ends of each integer type, and the integers where a float must round.
fn integer_edges(bits: u32) -> Vec<u128> {
    let powers = [0, 1, 3, 7, 8, 15, 16, 24, 25, 31, 32, 53, 54, 63, 64, 127];
    let near = powers.into_iter().filter(|&power| power < bits).flat_map(|power| {
        let power = 1u128 << power;
        [power - 1, power, power + 1]
    });
    near.flat_map(|value| [value, value.wrapping_neg()]).collect()
}

/// Zeros, subnormals, ties, infinities, NaNs, and the neighbours of each integer type's ends.
fn float_edges(bits: u32) -> Vec<u128> {
    let (tiny, powers) =
        (f32::MIN_POSITIVE.into(), [7, 8, 15, 16, 24, 31, 32, 53, 63, 64, 127, 128]);
    let values =
        [0.0, f64::MIN_POSITIVE, tiny, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 1e10, f64::INFINITY, f64::NAN];
    let values = values.into_iter().chain(powers.map(|power| 2f64.powi(power)));
    let exact = values.map(|x| if bits == 32 { (x as f32).to_bits().into() } else { x.to_bits() });
    let near = exact.map(u128::from).flat_map(|x| [x.saturating_sub(1), x, x + 1]);
    near.flat_map(|x| [x, x ^ 1 << (bits - 1)]).collect()
}

/// Pairs of edges, one in `thinning`, then random bits of every magnitude.
fn operands(kind: &Type, thinning: usize) -> Vec<[u128; 3]> {
    let is_float = kind.name.starts_with('f');
    let edges = if is_float { float_edges(kind.bits) } else { integer_edges(kind.bits) };
    let mut rng = Rng::with_seed(1);
    let mut all = Vec::new();
    for &a in &edges {
        all.extend(edges.iter().map(|&b| [a, b, edges[rng.usize(..edges.len())]]));
    }
    for _ in 0..1500 {
        all.push([(); 3].map(|()| rng.u128(..)));
        all.push([(); 3].map(|()| match (is_float, kind.bits) {
            (true, 32) => (rng.f32() * 600.0 - 300.0).to_bits().into(),
            (true, _) => (rng.f64() * 600.0 - 300.0).to_bits().into(),
            (false, bits) => (rng.i128(..) >> rng.u32(128 - bits..128)) as u128,
        }));
    }
    all.into_iter().step_by(thinning).collect()
}

fn sweep<T, const GROUP: u32>(backend: Backend) -> Result<(), Failed>
where
    T: Table<State = ()> + Serves<fn(Sweep<GROUP>)>,
{
    let mut bus = Bus::<T>::open_with(Config { backend, ..Config::default() })?;
    let mut report = String::new();
    for (number, kind) in (0..).zip(TYPES).skip(3 * GROUP as usize).take(3) {
        let all = operands(kind, if backend == Backend::Cuda { 1 } else { 23 });
        let input = bus.upload(&all)?;
        let mut output = bus.zeroed(Memory::Device, all.len() * kind.operations.len())?;
        bus.submit(Sweep::<GROUP> {
            kind: number % 3,
            operands: input.read(),
            outcomes: output.write(),
        })?;
        for (operation, found) in output.to_vec()?.chunks(all.len()).enumerate() {
            let expected = |operands| evaluate(number, operation, operands);
            let mut wrong = all.iter().zip(found).filter(|&(x, &found)| found != expected(x));
            if let Some((x, found)) = wrong.next() {
                let (source, more) = (kind.operations[operation], wrong.count());
                let (name, expected) = (kind.name, expected(x));
                writeln!(
                    report,
                    "{name}: `{source}` of {x:x?} is {found:x?}, not {expected:x?}; {more} more"
                )?;
            }
        }
    }
    if report.is_empty() { Ok(()) } else { Err(report.into()) }
}

fn atomic_addition_keeps_subnormals(backend: Backend) -> Result<(), Failed> {
    let mut bus = Bus::<Single>::open_with(Config { backend, ..Config::default() })?;
    let small =
        (0..30).flat_map(|exponent| [0, 1, 0x7f_ffff].map(|fraction| exponent << 23 | fraction));
    let bits = small.flat_map(|x| [x, x | 1 << 31]).chain(float_edges(32));
    let edges: Vec<_> = bits.map(|x| f32::from_bits(x as u32)).collect();
    let (old, added): (Vec<_>, Vec<_>) =
        edges.iter().flat_map(|&a| edges.iter().map(move |&b| (a, b))).unzip();
    for memory in [Memory::Device, Memory::Pinned] {
        let (mut cells, mut values) = (bus.zeroed(memory, old.len())?, bus.upload(&added)?);
        cells.copy_from(&old)?;
        bus.submit(AddAtomically(cells.atomics(), values.write()))?;
        for (i, found) in values.to_vec()?.into_iter().zip(cells.to_vec()?).enumerate() {
            let (a, b) = (old[i], added[i]);
            assert_eq!(found.bits(), (a, a + b).bits(), "{a:e} + {b:e} in {memory:?} memory");
        }
    }
    Ok(())
}

fn main() {
    let tests = [
        ("unsigned::operations_have_the_bits_of_the_host", sweep::<Unsigned, 0> as fn(_) -> _),
        ("signed::operations_have_the_bits_of_the_host", sweep::<Signed, 1>),
        ("single::operations_have_the_bits_of_the_host", sweep::<Single, 2>),
        ("single::atomic_addition_keeps_subnormals", atomic_addition_keeps_subnormals),
        ("double::operations_have_the_bits_of_the_host", sweep::<Double, 3>),
    ];
    let trials = [Backend::Cpu, Backend::Cuda].into_iter().flat_map(|backend| {
        tests.map(|(name, test)| {
            Trial::test(format!("{backend}::{name}"), move || test(backend))
                .with_ignored_flag(backend.describe(0).is_err())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}
