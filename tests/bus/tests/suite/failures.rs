//! Commands that fail: what is reported, and how a failure sticks and spreads.

use sentinel_host::{Cause, Error, Nop, Queue, Ticket};
use sentinel_suite::*;

use crate::rig::{BRIEFLY, Result, Rig, after_steps, failure};

cases![
    an_error_from_any_lane_names_its_handler_and_place,
    an_unknown_opcode_is_reported,
    a_failure_sticks_until_it_is_acknowledged,
    each_failure_is_counted_and_the_first_is_kept,
    results_from_a_failure_on_stay_spoiled,
    a_failure_spreads_to_queues_that_depend_on_it,
    acknowledging_early_does_not_hide_a_failure_from_another_queue,
    shutdown_reports_a_failure_on_any_queue,
];

/// Submits a command that fails.
pub fn fail(queue: &mut Queue<Tests>) -> Result<Ticket> {
    let (mut nothing, plot) = (queue.pinned(&[])?, Mistake::Fail.by(0..1, false));
    Ok(queue.submit(Misbehave::<Thread>::new(nothing.write(), plot))?)
}

/// Asserts that a failure points to the line of `Misbehave` that has `code`.
#[track_caller]
pub fn assert_points_to(failure: &sentinel_host::Failure, code: &str) {
    let mut lines = include_str!("../../src/handlers/mistakes.rs").lines();
    let line = lines.nth(failure.line as usize - 1).unwrap_or_default();
    let place = format!("mistakes.rs:{}", failure.line);
    assert!(line.contains(code), "{failure}");
    assert!(failure.to_string().contains(&place), "{failure}");
}

fn an_error_from_any_lane_names_its_handler_and_place(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    let mut buffer = bus.pinned(&[0])?;
    for scope in Scope::ALL {
        let lanes = scope.lanes(bus.config());
        for (lane, among_barriers) in [(0, false), (lanes / 2, true), (lanes - 1, false)] {
            let plot = Mistake::Fail.by(lane..lane + 1, among_barriers);
            let ticket = on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
            let failure = failure(bus.wait(ticket, patience()));
            assert_eq!((failure.cause, failure.code), (Cause::Returned, lane));
            assert_points_to(&failure, "Fault::new");
            let start = format!(
                "command {} on queue 0 failed: Misbehave<{scope:?}> said \"asked to fail\"",
                ticket.number()
            );
            assert!(failure.to_string().starts_with(&start), "{failure}");
            assert_eq!(bus.acknowledge(patience())?, Some(failure));
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn an_unknown_opcode_is_reported(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    for opcode in [0x7ff, 4094] {
        // SAFETY: no handler reads the words.
        let ticket = unsafe { bus.submit_raw(opcode, [1, 2, 3]) }?;
        let outcome = bus.wait(ticket, patience());
        assert_error!(outcome, Error::Failed(_), &format!("opcode {opcode}"));
        let cause = bus.acknowledge(patience())?.map(|failure| failure.cause);
        assert_eq!(cause, Some(Cause::UnknownOpcode));
    }
    assert_eq!(bus.call(Echo(5u8))?.wait(patience())?, 5);
    assert_eq!(bus.stats().errors, 2);
    Ok(())
}

fn a_failure_sticks_until_it_is_acknowledged(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut earlier, mut later) = (bus.pinned(&[0])?, bus.upload(&[0])?);
    assert_eq!(bus.acknowledge(patience())?, None);
    let before = bus.submit(Step::<Thread>::new(earlier.write(), 1))?;
    let failed = fail(&mut bus)?;
    let after = bus.submit(Blend::<Block>::new(later.write(), earlier.read()))?;
    for _ in 0..2 {
        assert_eq!(failure(bus.wait(after, patience())).command, failed.number());
        assert_error!(bus.is_done(failed), Error::Failed(_), "acknowledged");
        assert_error!(bus.completion(after)?.wait(patience()), Error::Failed(_));
        assert_error!(bus.call(Echo(1u8))?.wait(patience()), Error::Failed(_));
        assert_error!(later.to_vec(), Error::Failed(_));
        assert_error!(later.copy_from(&[9]), Error::Failed(_));
        bus.wait(before, patience())?;
        assert_eq!(earlier.as_slice()?, [1]);
        bus.park(patience())?;
    }
    assert!(bus.acknowledge(patience())?.is_some());
    bus.wait(after, patience())?;
    assert_eq!(later.to_vec()?, [1]);
    Ok(())
}

fn each_failure_is_counted_and_the_first_is_kept(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut buffer, plot) = (bus.pinned(&[0])?, Mistake::Fail.by(0..1000, false));
    for round in 1..=2 {
        let first = fail(&mut bus)?;
        for salt in 0..600 {
            let scope = Scope::ALL[salt as usize / 150];
            on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
            bus.submit(Step::<Thread>::new(buffer.write(), salt))?;
        }
        let failure = bus.acknowledge(patience())?.expect("a failure");
        assert_eq!((failure.command, failure.count), (first.number(), 601));
        assert!(failure.to_string().ends_with("(and 600 later ones failed)"));
        assert_eq!(bus.stats().errors, round * 601);
    }
    assert_eq!(buffer.as_slice()?, [after_steps((0..600).chain(0..600))]);
    Ok(())
}

fn results_from_a_failure_on_stay_spoiled(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut good, mut bad) = (bus.pinned(&[0])?, bus.pinned(&[0])?);
    bus.submit(Step::<Thread>::new(good.write(), 1))?;
    let before = bus.call(Echo(1u8))?;
    fail(&mut bus)?;
    let after = bus.call(Echo(2u8))?;
    bus.submit(Blend::<Thread>::new(bad.write(), good.read()))?;
    bus.acknowledge(patience())?;
    assert_eq!(before.wait(patience())?, 1);
    assert!(matches!(good.outcome(), Some(Ok(()))));
    assert_error!(after.wait(patience()), Error::Spoiled, "send the command again");
    assert!(matches!(bad.outcome(), Some(Err(Error::Spoiled))));
    bus.submit(Step::<Thread>::new(bad.write(), 1))?;
    bad.wait()?;
    assert!(matches!(bad.outcome(), Some(Ok(()))));

    // A write by the host, or by another queue, makes a buffer good again too.
    let mut other = bus.queue()?;
    fail(&mut bus)?;
    bus.submit(Step::<Thread>::new(good.write(), 1))?;
    bus.submit(Step::<Thread>::new(bad.write(), 1))?;
    bus.acknowledge(patience())?;
    good.copy_from(&[7])?;
    other.submit(Step::<Thread>::new(bad.write(), 1))?;
    bad.wait()?;
    assert!(matches!([good.outcome(), bad.outcome()], [Some(Ok(())), Some(Ok(()))]));
    Ok(())
}

fn a_failure_spreads_to_queues_that_depend_on_it(rig: &Rig) -> Result {
    for already_failed in [false, true] {
        let mut bus = rig.open_wide()?;
        let [mut by_buffer, mut by_ticket, mut aloof] = [bus.queue()?, bus.queue()?, bus.queue()?];
        let (mut latch, mut input) = (Latch::new(&bus)?, bus.upload(&[0])?);
        let mut output = bus.upload(&[0])?;
        let before = latch.hold(&mut bus)?;
        fail(&mut bus)?;
        bus.submit(Step::<Thread>::new(input.write(), 1))?;
        if already_failed {
            latch.open();
            failure(bus.finish(patience()));
        }
        by_ticket.after(by_buffer.submit(Blend::<Thread>::new(output.write(), input.read()))?)?;
        aloof.after(before)?;
        latch.open();
        aloof.finish(patience())?;
        let first = failure(output.to_vec());
        assert_eq!((first.cause, first.queue), (Cause::Dependency, 1));
        assert_error!(by_ticket.finish(patience()), Error::Failed(_), "on queue 1");
        // Depending again on what is still failed fails again.
        by_ticket.acknowledge(patience())?;
        by_ticket.after(by_buffer.last())?;
        assert_error!(by_ticket.finish(patience()), Error::Failed(_), "on queue 1");
        // Each queue answers for itself.
        bus.acknowledge(patience())?;
        assert_error!(output.to_vec(), Error::Failed(_), "depends on queue 0");
        by_buffer.acknowledge(patience())?;
        assert_eq!(output.to_vec()?, [1]);
    }
    Ok(())
}

fn acknowledging_early_does_not_hide_a_failure_from_another_queue(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    let (mut other, mut latch) = (bus.queue()?, Latch::new(&bus)?);
    let failed = fail(&mut bus)?;
    failure(bus.wait(failed, patience()));
    latch.hold(&mut other)?;
    other.after(failed)?;
    let built_on_it = other.submit(Nop)?;
    // It may have to wait for the other queue to get that far.
    let _ = bus.acknowledge(BRIEFLY);
    latch.open();
    let outcome = other.wait(built_on_it, patience());
    assert_eq!(failure(outcome).cause, Cause::Dependency);
    Ok(())
}

fn shutdown_reports_a_failure_on_any_queue(rig: &Rig) -> Result {
    let bus = rig.open()?;
    fail(&mut bus.queue()?)?;
    // The next queue does not inherit it.
    bus.queue()?.call(Nop)?.wait(patience())?;
    assert_eq!(failure(bus.shutdown(patience())).queue, 1);
    Ok(())
}
