//! A short tour of the dispatcher's main paths, for compute-sanitizer.
//!
//! It slows the kernel a hundredfold and may make launches block, so nothing here waits for the host.

use sentinel_host::{Bus, Cause, Memory};
use sentinel_kernel::{List, Out};
use sentinel_suite::*;

use crate::rig::{Result, Rig, after_steps, failure, ramp};

cases![
    each_scope_sees_the_writes_before_it,
    teams_reduce_share_scratch_and_meet_after_branching,
    data_goes_there_and_back,
    a_wave_mixes_handlers_and_scopes,
    queues_pass_a_buffer_round,
    the_largest_commands_cross_the_end_of_the_ring,
    each_kind_of_failure_leaves_the_bus_working,
];

fn open(rig: &Rig, blocks: u32) -> Result<Bus<Tests>> {
    rig.open_with(|config| (config.blocks, config.lanes, config.capacity) = (blocks, 64, 512))
}

fn each_scope_sees_the_writes_before_it(rig: &Rig) -> Result {
    for (memory, blocks) in [(Memory::Pinned, 1), (Memory::Device, 3)] {
        let mut bus = open(rig, blocks)?;
        let (mut a, mut b) = (bus.zeroed(memory, 203)?, bus.zeroed(memory, 203)?);
        let (mut expected_a, mut expected_b) = (ramp(203), vec![0; 203]);
        a.copy_from(&expected_a)?;
        for (first, second) in Scope::ALL.iter().flat_map(|&a| Scope::ALL.map(|b| (a, b))) {
            for scope in [first, second] {
                on!(scope, bus.submit(Blend(b.write(), a.read())))?;
                for (i, element) in expected_b.iter_mut().enumerate() {
                    *element = stepped(*element, mirrored(&expected_a, i));
                }
                (a, b, expected_a, expected_b) = (b, a, expected_b, expected_a);
            }
        }
        for scope in Scope::ALL {
            let reply = on!(scope, bus.call(Digest(a.read())))?;
            assert_eq!(reply.wait(patience())?, digest(&expected_a), "{scope:?}");
        }
        assert_eq!((a.to_vec()?, b.to_vec()?), (expected_a, expected_b));
    }
    Ok(())
}

fn teams_reduce_share_scratch_and_meet_after_branching(rig: &Rig) -> Result {
    check_teams(&mut open(rig, 2)?)
}

/// Checks lane indices, reductions, scratch memory and barriers at each scope.
pub fn check_teams(bus: &mut Bus<Tests>) -> Result {
    for scope in Scope::ALL {
        let (lanes, team) = (scope.lanes(bus.config()), scope.team(bus.config()));
        let mates = |lane: u32| lane / team * team..lane / team * team + team;
        let next = |lane: u32| mates(lane).start + (lane + 1) % team;
        let mut answers = bus.pinned_zeroed(lanes as usize)?;
        on!(scope, bus.submit(Survey(answers.write())))?;
        for (lane, answers) in (0..).zip(answers.as_slice()?) {
            let (sum, last) = (mates(lane).sum(), mates(lane).end - 1);
            let five = mates(lane).contains(&5).into();
            assert_eq!(*answers, [lane, lanes, sum, last, five, next(lane)]);
        }

        let mut elements = bus.upload(&ramp(lanes as usize))?;
        on!(scope, bus.submit(Rotate(elements.write())))?;
        assert!(elements.to_vec()?.into_iter().eq((0..lanes).map(next)));

        let value = |lane: u32| u32::from(lane.is_multiple_of(3));
        elements.copy_from(&(0..lanes).map(value).collect::<Vec<_>>())?;
        on!(scope, bus.submit(Branch(elements.write())))?;
        let expected = (0..lanes).map(|lane| value(lane) * mates(lane).map(value).sum::<u32>());
        assert!(elements.to_vec()?.into_iter().eq(expected), "{scope:?}");
    }
    Ok(())
}

fn data_goes_there_and_back(rig: &Rig) -> Result {
    let (mut bus, words) = (open(rig, 1)?, ramp(600));
    for (scope, len) in Scope::ALL.iter().flat_map(|&scope| [(scope, 50), (scope, 600)]) {
        let from = &words[..len];
        let response = on!(scope, bus.request(Reflect(from, 1, NOBODY, Out::new(len))))?;
        assert!(response.wait(patience())?.iter().copied().eq(reflected(from, 1, len)));
    }
    Ok(())
}

fn a_wave_mixes_handlers_and_scopes(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|c| (c.blocks, c.lanes, c.trace) = (2, 64, 64))?;
    let (input, mut output) = (bus.upload(&ramp(32))?, bus.upload(&ramp(150 * 32))?);
    let (mut expected, mut replies) = (ramp(150 * 32), Vec::new());
    let mut wave = bus.wave();
    for (n, (chunk, expected)) in (0..).zip(output.chunks_mut(32).zip(expected.chunks_mut(32))) {
        let scope = match n {
            100 => Scope::Block,
            120 => Scope::Grid,
            ..50 | 90.. if n % 3 == 0 => Scope::Warp,
            _ => Scope::Thread,
        };
        if n % 7 == 6 {
            replies.push(on!(scope, wave.call(Digest(input.read())))?);
        } else if scope == Scope::Warp && n % 2 == 0 {
            wave.submit(Rotate::<Warp>::new(chunk.write()))?;
            expected.rotate_left(1);
        } else {
            on!(scope, wave.submit(Step(chunk.write(), n)))?;
            expected.iter_mut().for_each(|x| *x = stepped(*x, n));
        }
    }
    let after = bus.call(Digest::<Block>::new(output.read()))?;
    assert_eq!(after.wait(patience())?, digest(&expected));
    assert_eq!(output.to_vec()?, expected);
    for reply in replies {
        assert_eq!(reply.wait(patience())?, digest(&ramp(32)));
    }
    Ok(())
}

fn queues_pass_a_buffer_round(rig: &Rig) -> Result {
    let bus = open(rig, 2)?;
    let mut queues = [bus.queue()?, bus.queue()?, bus.queue()?];
    let mut buffer = bus.zeroed(Memory::Device, 130)?;
    for n in 0..24 {
        let (queue, scope) = (&mut queues[n % 3], Scope::ALL[n % 4]);
        on!(scope, queue.submit(Step(buffer.write(), n as u32)))?;
    }
    assert_eq!(buffer.to_vec()?, [after_steps(0..24); 130]);
    Ok(())
}

fn the_largest_commands_cross_the_end_of_the_ring(rig: &Rig) -> Result {
    let mut bus = open(rig, 2)?;
    let mut buffer = bus.zeroed(Memory::Device, SALTS)?;
    for n in 0..20 {
        let salts: Vec<_> = (0..SALTS as u32).map(|i| i * n).collect();
        let scope = Scope::ALL[n as usize % 4];
        bus.submit(sentinel_host::Nop)?;
        on!(scope, bus.submit(Spell(buffer.write(), List::new(&salts))))?;
    }
    let expected = (0..SALTS as u32).map(|i| after_steps((0..20).map(|n| i * n)));
    assert!(buffer.to_vec()?.into_iter().eq(expected));
    Ok(())
}

fn each_kind_of_failure_leaves_the_bus_working(rig: &Rig) -> Result {
    let mut bus = open(rig, 2)?;
    let (mut buffer, mut salts) = (bus.zeroed(Memory::Device, 130)?, 0..0);
    for scope in Scope::ALL {
        let last = scope.lanes(bus.config()) - 1;
        for (plot, cause) in [
            (Mistake::Fail.by(last..last + 1, false), Cause::Returned),
            (Mistake::Fail.by(0..last + 1, true), Cause::Returned),
            (Mistake::Overrun.by(last..last + 1, false), Cause::Panicked),
            (Mistake::Panic.by(0..20, false), Cause::Panicked),
            (Mistake::Panic.by(0..32, true), Cause::Panicked),
            (Mistake::Leave.by(0..1, true), Cause::Diverged),
            (Mistake::Stray.by(0..20, true), Cause::Diverged),
            (Mistake::Loiter.by(last..last + 1, false), Cause::Diverged),
        ] {
            // A thread has nobody to disagree with.
            if cause == Cause::Diverged && scope == Scope::Thread {
                continue;
            }
            on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
            let next = on!(scope, bus.submit(Step(buffer.write(), salts.end)))?;
            salts.end += 1;
            assert_eq!(failure(bus.wait(next, patience())).cause, cause);
            bus.acknowledge(patience())?;
        }
    }
    assert_eq!(buffer.to_vec()?, [after_steps(salts); 130]);
    Ok(())
}
