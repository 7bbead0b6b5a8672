//! Grid commands whose blocks drift apart, and replies from all of them.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use sentinel_host::{Bus, Cause, Residency};
use sentinel_suite::{Block, Grid, HoldLane, Latch, Link, Misbehave, Mistake, Scope, Step, Tests};
use sentinel_suite::{on, patience};

use crate::rig::{BRIEFLY, Result, Rig, after_steps, failure};

cases![
    blocks_that_park_at_different_commands_run_each_part_once,
    failures_are_reported_in_order_whichever_block_meets_its_own_first,
    other_kinds_of_command_between_grid_commands_keep_their_places,
    a_reply_combines_every_lane_in_a_fixed_order,
    a_combined_reply_fails_with_any_lane_and_spares_the_next,
];

const LANES: u32 = 32;
const BLOCKS: u32 = 3;
const LAST_LANE: u32 = LANES * BLOCKS - 1;
const LIMIT: Duration = Duration::from_millis(60);

fn open(rig: &Rig) -> Result<Bus<Tests>> {
    rig.open_with(|config| {
        (config.blocks, config.lanes) = (BLOCKS, LANES);
        config.residency = Residency::Bounded { idle: BRIEFLY, limit: LIMIT };
    })
}

/// Holds the first block before the commands that `submit` sends, until the last block is through
/// with them and the launch has run out of time.
///
/// Blocks keep in step if one has started late, so this may take several attempts.
fn drift(bus: &mut Bus<Tests>, mut submit: impl FnMut(&mut Bus<Tests>) -> Result) -> Result {
    let start = Instant::now();
    loop {
        let [mut queue, mut first, mut last] =
            [Latch::new(bus)?, Latch::new(bus)?, Latch::new(bus)?];
        bus.park(patience())?;
        queue.hold(bus)?;
        bus.submit(HoldLane(first.handle(), 0))?;
        submit(bus)?;
        bus.submit(HoldLane(last.handle(), LAST_LANE))?;
        last.open();
        queue.open();
        thread::sleep(2 * LIMIT);
        let drifted = last.is_reached();
        first.open();
        if drifted {
            return Ok(());
        }
        bus.acknowledge(patience())?;
        assert!(start.elapsed() < patience(), "no block ever got ahead of another");
    }
}

fn blocks_that_park_at_different_commands_run_each_part_once(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    let (mut buffer, mut salts) = (bus.upload(&[0; 200])?, 0);
    drift(&mut bus, |bus| {
        for _ in 0..10 {
            bus.submit(Step::<Grid>::new(buffer.write(), salts))?;
            salts += 1;
        }
        Ok(())
    })?;
    assert_eq!(buffer.to_vec()?, [after_steps(0..salts); 200]);
    Ok(())
}

fn failures_are_reported_in_order_whichever_block_meets_its_own_first(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    let (mut buffer, mut first) = (bus.upload(&[0; 200])?, 0);
    drift(&mut bus, |bus| {
        let mut misbehave = |plot| bus.submit(Misbehave::<Grid>::new(buffer.write(), plot));
        first = misbehave(Mistake::Panic.by(0..1, false))?.number();
        misbehave(Mistake::Fail.by(0..LAST_LANE + 1, false))?;
        Ok(())
    })?;
    let failure = bus.acknowledge(patience())?.expect("two commands have failed");
    assert_eq!((failure.command, failure.cause, failure.count), (first, Cause::Panicked, 2));
    Ok(())
}

fn other_kinds_of_command_between_grid_commands_keep_their_places(rig: &Rig) -> Result {
    interleave(rig, open(rig)?)?;
    let (idle, limit) = (Duration::from_micros(20), Duration::from_micros(rig.scale(2000, 100)));
    let residency = Residency::Bounded { idle, limit };
    interleave(
        rig,
        rig.open_with(|c| (c.blocks, c.lanes, c.residency) = (BLOCKS, LANES, residency))?,
    )
}

/// With one queue, they all stay in a run, in which a panic or the deadline may come anywhere.
fn interleave(rig: &Rig, mut bus: Bus<Tests>) -> Result {
    let mut rng = Rng::with_seed(1);
    let (mut buffer, mut salts) = (bus.upload(&[0; 200])?, 0);
    for round in 0..rig.scale(6, 100) {
        let (mut latch, mut panics) = (Latch::new(&bus)?, 0);
        latch.hold(&mut bus)?;
        for _ in 0..60 {
            let scope = if rng.bool() { Scope::Grid } else { Scope::ALL[rng.usize(..4)] };
            on!(scope, bus.submit(Step(buffer.write(), salts)))?;
            salts += 1;
            if round % 2 == 1 && rng.u8(..10) == 0 {
                let lane = rng.u32(..scope.lanes(bus.config()));
                let plot = Mistake::Panic.by(lane..lane + 1, false);
                on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
                panics += 1;
            }
        }
        latch.open();
        assert_eq!(bus.acknowledge(patience())?.map_or(0, |failure| failure.count), panics);
        bus.submit(Step::<Block>::new(buffer.write(), salts))?;
        salts += 1;
        assert_eq!(buffer.to_vec()?, [after_steps(0..salts); 200]);
    }
    Ok(())
}

/// Neighbours first, then neighbouring pairs, and so on.
fn pairwise(terms: &[f32]) -> f32 {
    match terms {
        [only] => *only,
        _ => {
            let (low, high) = terms.split_at(terms.len().next_power_of_two() / 2);
            pairwise(low) + pairwise(high)
        }
    }
}

fn a_reply_combines_every_lane_in_a_fixed_order(rig: &Rig) -> Result {
    let (most, mut rng) = (rig.backend.describe(0)?.max_blocks, Rng::with_seed(2));
    for (blocks, lanes) in [(1, 256), (3, 96), (most.min(rig.scale(35, 200)), 32)] {
        let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (blocks, lanes))?;
        let terms: Vec<_> = (0..blocks * lanes).map(|_| rng.f32()).collect();
        let buffer = bus.upload(&terms)?;
        for scope in Scope::ALL {
            let (count, team) = (scope.lanes(bus.config()), scope.team(bus.config()) as usize);
            let warps = |team: &[f32]| team.chunks(32).map(pairwise).collect::<Vec<_>>();
            let parts = terms[..count as usize].chunks(team).map(|team| pairwise(&warps(team)));
            let parts: Vec<_> = parts.collect();
            let lanes = parts.chunks(parts.len().div_ceil(32)).map(|own| own.iter().sum());
            let sum = pairwise(&lanes.collect::<Vec<_>>());
            let replies = [(); 3].map(|()| on!(scope, bus.call(Link(buffer.read_own()))));
            for reply in replies {
                let expected = [0, count - 1, 1, sum.to_bits()];
                assert_eq!(reply?.wait(patience())?, expected, "{scope:?}, {blocks} blocks");
            }
        }
    }
    Ok(())
}

fn a_combined_reply_fails_with_any_lane_and_spares_the_next(rig: &Rig) -> Result {
    let mut bus = open(rig)?;
    for scope in Scope::ALL {
        let count = scope.lanes(bus.config());
        let mut terms = vec![1.0; count as usize];
        let good = bus.upload(&terms)?;
        terms[count as usize - 1] = -1.0;
        let (bad, short) = (bus.upload(&terms)?, good.slice(1..));
        for (terms, cause) in [(bad.slice(..), Cause::Returned), (short, Cause::Panicked)] {
            let reply = on!(scope, bus.call(Link(terms.read_own())))?;
            assert_eq!(failure(reply.wait(patience())).cause, cause, "{scope:?}");
            bus.acknowledge(patience())?;
            let reply = on!(scope, bus.call(Link(good.read_own())))?;
            assert_eq!(reply.wait(patience())?, [0, count - 1, 1, (count as f32).to_bits()]);
        }
    }
    Ok(())
}
