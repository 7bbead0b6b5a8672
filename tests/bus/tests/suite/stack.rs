//! Handlers that recur: right within the stack, and a failed command past it.

use sentinel_host::{Bus, Cause, Error};
use sentinel_suite::patience;
use sentinel_suite_extras::deep::*;

use crate::rig::{Result, Rig, failure};

cases![
    cores_sort_works,
    recursion_works_until_the_stack_runs_out,
    recursion_by_pointer_with_large_frames_is_guarded_too,
    a_stack_can_be_sized,
];

fn open(rig: &Rig) -> Result<Bus<Deep>> {
    rig.open_table((), |config| config.lanes = 64)
}

/// A list whose every element leads to the next, and the last to `end`.
fn list(len: u32, end: u32) -> Vec<u32> {
    (1..len).chain([end]).collect()
}

fn walk(bus: &mut Bus<Deep>, list: &[u32]) -> Result {
    let buffer = bus.upload(list)?;
    let hash = bus.call(Walk(buffer.read()))?.wait(patience())?;
    assert_eq!(hash, (0..64).fold(0, |hash, lane| hash ^ hash_list(list, lane)));
    Ok(())
}

fn assert_overflowed(bus: &mut Bus<Deep>) -> Result {
    let failure = failure(bus.finish(patience()));
    assert_eq!(failure.cause, Cause::Panicked);
    assert!(failure.to_string().contains("ran out of stack"), "{failure}");
    bus.acknowledge(patience())?;
    Ok(())
}

fn cores_sort_works(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    let mut words: Vec<_> = (0..100_000u32).map(|i| i.wrapping_mul(0x9e37_79b1)).collect();
    let mut buffer = bus.upload(&words)?;
    bus.submit(Sort(buffer.write()))?;
    words.sort_unstable();
    assert!(buffer.to_vec()? == words);
    Ok(())
}

fn recursion_works_until_the_stack_runs_out(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    walk(&mut bus, &list(500, 0))?;
    let mut one_lane_loops = vec![0; 64];
    one_lane_loops[37] = 37;
    for cycle in [list(64, 1), one_lane_loops] {
        let cycle = bus.upload(&cycle)?;
        bus.submit(Walk(cycle.read()))?;
        assert_overflowed(&mut bus)?;
        walk(&mut bus, &list(500, 0))?;
    }
    Ok(())
}

fn recursion_by_pointer_with_large_frames_is_guarded_too(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    bus.submit(Descend(u32::MAX))?;
    assert_overflowed(&mut bus)?;
    assert_eq!(bus.call(Descend(5))?.wait(patience())?, 15);
    Ok(())
}

fn a_stack_can_be_sized(rig: &Rig) -> Result {
    let open = |bytes| rig.open_table::<Deep>((), |config| config.stack_bytes = Some(bytes));
    assert_eq!(open(40 << 10)?.call(Descend(40))?.wait(patience())?, 820);
    for bytes in [0, 1 << 20] {
        let error = open(bytes).map(drop).unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(Error::Invalid(_))), "{error}");
    }
    Ok(())
}
