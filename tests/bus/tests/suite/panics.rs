//! Lanes that panic or disagree about a barrier: an error, and a bus that goes on.

use std::ops::Range;

use sentinel_host::{Bus, Cause, Failure, Memory};
use sentinel_suite::*;

use crate::failures::assert_points_to;
use crate::rig::{Result, Rig, after_steps, failure};

cases![
    lane_37_overruns_before_a_barrier,
    any_lanes_of_any_scope_may_panic,
    lanes_that_disagree_about_a_barrier_fail,
    lanes_at_different_barriers_fail_with_both_places,
    a_lane_may_panic_inside_a_reduction,
    the_rest_of_a_wave_runs_once,
    other_queues_run_once_beside_panics,
    nothing_but_panics_are_each_counted,
];

/// Sends a plot between steps that are fetched with it, and checks that each of them ran once.
fn survive(bus: &mut Bus<Tests>, scope: Scope, plot: Plot) -> Result<Failure> {
    let (mut latch, mut buffer) = (Latch::new(bus)?, bus.zeroed(Memory::Device, 800)?);
    latch.hold(bus)?;
    let before = on!(scope, bus.submit(Step(buffer.write(), 1)))?;
    let guilty = on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
    on!(scope, bus.submit(Step(buffer.write(), 2)))?;
    latch.open();
    bus.wait(before, patience())?;
    let failure = failure(buffer.to_vec());
    assert_eq!((failure.command, failure.count), (guilty.number(), 1));
    assert_eq!(failure.handler, format!("Misbehave<{scope:?}>"));
    bus.acknowledge(patience())?;
    assert_eq!(buffer.to_vec()?, [after_steps(1..3); 800]);
    Ok(failure)
}

/// One lane at either end, a whole warp at either end, all but one, and all.
fn groups(lanes: u32) -> impl Iterator<Item = Range<u32>> {
    let last_warp = lanes.saturating_sub(32);
    let groups = [0..1, lanes - 1..lanes, 0..32, last_warp..lanes, 1..lanes, 0..lanes];
    groups.into_iter().filter(|group| !group.is_empty())
}

fn lane_37_overruns_before_a_barrier(rig: &Rig) -> Result {
    let plot = Mistake::Overrun.by(37..38, true);
    let failure = survive(&mut rig.open()?, Scope::Block, plot)?;
    assert_points_to(&failure, "self.plot[");
    assert!(failure.to_string().contains("Misbehave<Block> panicked at"));
    Ok(())
}

fn any_lanes_of_any_scope_may_panic(rig: &Rig) -> Result {
    for (blocks, lanes) in [(1, 32), (2, 96)] {
        let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (blocks, lanes))?;
        for (scope, among_barriers) in Scope::ALL.iter().flat_map(|&s| [(s, false), (s, true)]) {
            for guilty in groups(scope.lanes(bus.config())) {
                let failure = survive(&mut bus, scope, Mistake::Panic.by(guilty, among_barriers))?;
                assert_eq!(failure.cause, Cause::Panicked);
                assert_points_to(&failure, "panic!");
            }
        }
    }
    Ok(())
}

fn lanes_that_disagree_about_a_barrier_fail(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (2, 96))?;
    for scope in [Scope::Warp, Scope::Block, Scope::Grid] {
        let team = scope.team(bus.config());
        for guilty in groups(team).filter(|guilty| guilty.len() < team as usize) {
            for (plot, barrier) in [
                (Mistake::Leave.by(guilty.clone(), true), "team.any("),
                (Mistake::Loiter.by(guilty, false), "team.barrier()"),
            ] {
                let failure = survive(&mut bus, scope, plot)?;
                assert_eq!(failure.cause, Cause::Diverged);
                assert_points_to(&failure, barrier);
            }
        }
    }
    Ok(())
}

fn lanes_at_different_barriers_fail_with_both_places(rig: &Rig) -> Result {
    let source = include_str!("../../src/handlers/mistakes.rs");
    let place = |code| {
        let line = source.lines().position(|line| line.contains(code)).expect("in the source");
        format!("mistakes.rs:{}", line + 1)
    };
    let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (2, 96))?;
    for scope in [Scope::Warp, Scope::Block, Scope::Grid] {
        let team = scope.team(bus.config());
        for guilty in groups(team).filter(|guilty| guilty.len() < team as usize) {
            for (mistake, own) in [(Mistake::Stray, "sum(1000"), (Mistake::Loiter, ".barrier()")] {
                let failure = survive(&mut bus, scope, mistake.by(guilty.clone(), true))?;
                assert_eq!(failure.cause, Cause::Diverged);
                let names = |code| failure.to_string().contains(&place(code));
                assert!(names(own) && names("team.any("), "{failure}");
            }
        }
    }
    Ok(())
}

fn a_lane_may_panic_inside_a_reduction(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (2, 96))?;
    for (scope, more) in [(Scope::Warp, true), (Scope::Block, false), (Scope::Grid, true)] {
        for guilty in groups(scope.lanes(bus.config())) {
            let failure = survive(&mut bus, scope, Mistake::Choke.by(guilty, more))?;
            assert_points_to(&failure, "asked to choke");
        }
    }
    Ok(())
}

fn the_rest_of_a_wave_runs_once(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let plot = Mistake::Panic.by(0..1, true);
    for scope in [Scope::Thread, Scope::Warp] {
        for guilty in [0..1, 77..78, 32..64, 250..270, 599..600] {
            let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[1; 600])?);
            let first = latch.hold(&mut bus)?.number() + 1;
            let mut wave = bus.wave();
            for (n, chunk) in (0..).zip(buffer.chunks_mut(1)) {
                if guilty.contains(&n) {
                    on!(scope, wave.submit(Misbehave(chunk.write(), plot)))?;
                } else {
                    on!(scope, wave.submit(Step(chunk.write(), 0)))?;
                }
            }
            latch.open();
            let failure = bus.acknowledge(patience())?.expect("a failure");
            let expected = (first + guilty.start, guilty.end - guilty.start);
            assert_eq!((failure.command, failure.count), expected);
            let expected = (0..600).map(|n| if guilty.contains(&n) { 1 } else { stepped(1, 0) });
            assert!(buffer.to_vec()?.into_iter().eq(expected));
        }
    }
    Ok(())
}

fn other_queues_run_once_beside_panics(rig: &Rig) -> Result {
    for blocks in [1, 2] {
        let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (blocks, 64))?;
        let (mut other, mut claimed) = (bus.queue()?, bus.pinned(&[0])?);
        let (mut counters, mut buffer) = (Counters::new(&bus, 64)?, bus.upload(&[0; 200])?);
        for salt in 0..40 {
            let scope = Scope::ALL[salt as usize % 4];
            let plot = Mistake::Panic.by(0..1 + 7 * salt, true);
            counters.chain(&mut other, 50)?;
            other.submit(Step::<Grid>::new(buffer.write(), salt))?;
            on!(scope, bus.submit(Misbehave(claimed.write(), plot)))?;
            counters.waves(&mut other, 100)?;
        }
        counters.check()?;
        assert_eq!(buffer.to_vec()?, [after_steps(0..40); 200]);
        assert_eq!(bus.acknowledge(patience())?.map(|f| f.count), Some(40));
    }
    Ok(())
}

fn nothing_but_panics_are_each_counted(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.capacity, config.lanes) = (8, 64))?;
    let (mut claimed, plot) = (bus.pinned(&[0])?, Mistake::Panic.by(0..64, false));
    for scope in Scope::ALL.iter().flat_map(|&scope| [scope; 25]) {
        on!(scope, bus.submit(Misbehave(claimed.write(), plot)))?;
    }
    assert_eq!(bus.acknowledge(patience())?.map(|f| f.count), Some(100));
    Ok(())
}
