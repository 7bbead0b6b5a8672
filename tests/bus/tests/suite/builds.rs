//! A table's two builds agree, or the bus does not open on a GPU.

use sentinel_host::{Backend, Bus, Config, Error, Table};
use sentinel_kernel::internal::Fingerprint;
use sentinel_kernel::{Atomics, Command, In, InOut, List, table};
use sentinel_suite_extras::disputed::{self, Tagged};

use crate::rig::{Result, Rig};

cases![
    ordinary_tables_agree,
    a_field_that_one_build_lacks_is_right_or_refused,
    a_table_with_the_name_of_another_is_right_or_refused,
    a_table_outside_the_library_is_right_or_refused,
    a_fingerprint_covers_each_layout,
];

/// The builds are compared before the device is looked for.
fn ordinary_tables_agree(rig: &Rig) -> Result {
    let nowhere = Config { backend: Backend::Cuda, device: 99, ..rig.config() };
    let errors = [
        Bus::<sentinel_suite::Tests>::open_with(nowhere.clone()).err(),
        Bus::<sentinel_suite_extras::Extras>::open_with_state(nowhere, [0; 40]).err(),
    ];
    for error in errors.map(|error| error.expect("there is no such GPU").to_string()) {
        assert!(!error.contains("the table"), "{error}");
    }
    Ok(())
}

/// The refusal needs no GPU, so the CPU backend's case checks it too where there is PTX.
fn right_or_refused<T>(rig: &Rig, reason: &str) -> Result
where
    T: Table<State = ()> + sentinel_kernel::Serves<<Tagged<'static> as Command<'static>>::Key>,
{
    if !T::PTX.is_empty() {
        let on_gpu = Bus::<T>::open_with(Config { backend: Backend::Cuda, ..rig.config() });
        assert_error!(on_gpu, Error::Unsupported(_), reason);
    }
    let mut bus = rig.open_table::<T>((), |config| config.backend = Backend::Cpu)?;
    let mut out = bus.upload(&[0])?;
    bus.submit(Tagged { tag: 8, out: out.write() })?;
    assert_eq!(out.to_vec()?, [7]);
    Ok(())
}

fn a_field_that_one_build_lacks_is_right_or_refused(rig: &Rig) -> Result {
    right_or_refused::<disputed::Disputed>(rig, "differ in the fields of `Tagged`")
}

fn a_table_with_the_name_of_another_is_right_or_refused(rig: &Rig) -> Result {
    right_or_refused::<disputed::twin::Disputed>(rig, "twin::Disputed` has no PTX of its own")
}

/// Named like a type parameter, which must not hide it inside the macro.
type V<'a> = Tagged<'a>;

table!(Local { V });

fn a_table_outside_the_library_is_right_or_refused(rig: &Rig) -> Result {
    right_or_refused::<Local>(rig, "Local` has no PTX of its own")
}

/// A type alias can differ between the builds, and leave the command's text and size as they are.
fn a_fingerprint_covers_each_layout(_: &Rig) -> Result {
    #[derive(Command)]
    struct Pair<A, B>(A, B);
    const fn of<'a, C: Command<'a>>() -> Fingerprint {
        C::FINGERPRINT
    }
    let all = [
        of::<Pair<In<u32>, u32>>(),
        of::<Pair<u32, In<u32>>>(),
        of::<Pair<In<u64>, u32>>(),
        of::<Pair<In<[u32; 2]>, u32>>(),
        of::<Pair<InOut<u32>, u32>>(),
        of::<Pair<Atomics<u32>, u32>>(),
        of::<Pair<[u32; 3], u32>>(),
        of::<Pair<List<u32, 2>, u32>>(),
        of::<Pair<List<u16, 2>, u32>>(),
        of::<Pair<In<u32>, u16>>(),
    ];
    let distinct: std::collections::HashSet<_> = all.iter().map(|hash| hash.0).collect();
    assert_eq!(distinct.len(), all.len());
    Ok(())
}
