//! One queue's commands: order, arguments, replies, a full ring, waves and statistics.

use sentinel_host::{Error, MAX_REPLIES, Memory, Nop, Residency};
use sentinel_kernel::{List, Serves};
use sentinel_suite::*;

use crate::rig::{BRIEFLY, Result, Rig, after_steps, eventually, ramp};

cases![
    none_is_lost_repeated_or_torn_at_any_capacity,
    a_full_ring_refuses_or_waits,
    a_wait_times_out_and_can_be_repeated,
    a_finished_command_is_not_held_behind_a_slow_one,
    a_slow_command_may_outlast_the_residency_limit,
    assorted_fields_arrive_whole,
    a_list_carries_buffers,
    a_command_larger_than_the_ring_is_refused,
    replies_of_each_size_come_back,
    a_reply_keeps_while_the_ring_moves_on,
    too_many_held_replies_are_refused,
    raw_words_reach_a_fixed_opcode,
    a_wave_comes_after_what_is_before_it_even_if_forgotten,
    the_warps_of_a_wave_have_scratch_of_their_own,
    statistics_count_commands_and_not_packets,
];

fn none_is_lost_repeated_or_torn_at_any_capacity(rig: &Rig) -> Result {
    for capacity in [2, 4, 32, 256, 4096, 1 << 16] {
        let mut bus = rig.open_with(|config| config.capacity = capacity)?;
        let mut counters = Counters::new(&bus, 300)?;
        // Enough for a small ring's one-byte lap tag to wrap.
        let commands = (300 * capacity as u64).min(rig.scale(5000, 300_000));
        counters.chain(&mut bus, commands)?;
        counters.waves(&mut bus, commands)?;
        counters.check()?;
        assert_eq!(bus.stats().processed, 2 * commands);
    }
    Ok(())
}

fn a_full_ring_refuses_or_waits(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.capacity = 8)?;
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
    latch.hold(&mut bus)?;
    for salt in 0..7 {
        bus.try_submit(Step::<Thread>::new(buffer.write(), salt))?;
    }
    let refused = bus.try_submit(Step::<Thread>::new(buffer.write(), 99));
    assert_error!(refused, Error::Full, "raise the capacity");
    assert_eq!(bus.pending(), 8);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(BRIEFLY);
            latch.open();
        });
        bus.submit(Step::<Thread>::new(buffer.write(), 7))
    })?;
    assert_eq!(buffer.as_slice()?, [after_steps(0..8)]);
    Ok(())
}

fn a_wait_times_out_and_can_be_repeated(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.capacity, config.timeout) = (2, BRIEFLY))?;
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
    latch.hold(&mut bus)?;
    let ticket = bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
    assert_error!(bus.wait(ticket, BRIEFLY), Error::Timeout(BRIEFLY), "5ms");
    assert_error!(bus.completion(ticket)?.wait(BRIEFLY), Error::Timeout(_));
    assert_error!(bus.park(BRIEFLY), Error::Timeout(BRIEFLY));
    assert_error!(buffer.as_slice(), Error::Timeout(_));
    let no_room = bus.submit(Step::<Thread>::new(buffer.write(), 2));
    assert_error!(no_room, Error::Timeout(_));
    assert!(!bus.is_done(ticket)?);
    latch.open();
    bus.wait(ticket, std::time::Duration::MAX)?;
    assert!(bus.is_done(ticket)?);
    assert_eq!(buffer.as_slice()?, [1]);
    Ok(())
}

fn a_finished_command_is_not_held_behind_a_slow_one(rig: &Rig) -> Result {
    // A deadline could stop a block before the quick command, with another already in the slow one.
    let residency = Residency::Bounded { idle: BRIEFLY, limit: 3 * patience() };
    let mut bus = rig.open_with(|config| (config.blocks, config.residency) = (3, residency))?;
    let mut buffer = bus.pinned(&[0])?;
    for (quick, slow) in Scope::ALL.iter().flat_map(|&a| Scope::ALL.map(|b| (a, b))) {
        // The first latch has the other two commands fetched together.
        let (mut first, mut second) = (Latch::new(&bus)?, Latch::new(&bus)?);
        buffer.as_mut_slice()?[0] = 0;
        first.hold(&mut bus)?;
        on!(quick, bus.submit(Step(buffer.write(), 7)))?;
        let held = on!(slow, bus.submit(Hold(second.handle())))?;
        first.open();
        assert_eq!(buffer.as_slice()?, [7]);
        assert!(!bus.is_done(held)?);
    }
    Ok(())
}

fn a_slow_command_may_outlast_the_residency_limit(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    for scope in Scope::ALL {
        let mut latch = Latch::new(&bus)?;
        let held = on!(scope, bus.submit(Hold(latch.handle())))?;
        eventually(|| latch.is_reached());
        assert_error!(bus.wait(held, 4 * BRIEFLY), Error::Timeout(_));
        latch.open();
        bus.wait(held, patience())?;
    }
    Ok(())
}

fn assorted_fields_arrive_whole(rig: &Rig) -> Result {
    let words = std::array::from_fn(|i| i as u32);
    let command = Assorted(0xfe, -1.5, [1, 2, 3, 4, 5], -2, words, u64::MAX - 7);
    let [byte, float, bytes, short, words, long] = rig.open()?.call(command)?.wait(patience())?;
    assert_eq!((byte, f64::from_bits(float)), (0xfe, -1.5));
    assert_eq!((bytes, short as i64), (0x01_0203_0405, -2));
    assert_eq!((words, long), (after_steps(0..30).into(), u64::MAX - 7));
    Ok(())
}

fn a_list_carries_buffers(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let parts = (0..8).map(|part| bus.pinned(&[1 << part; 300]));
    let mut parts = parts.collect::<sentinel_host::Result<Vec<_>>>()?;
    for count in [0, 1, 8] {
        let (mut latch, mut total) = (Latch::new(&bus)?, bus.pinned_zeroed(300)?);
        let handles: Vec<_> = parts[..count].iter().map(|part| part.read()).collect();
        latch.hold(&mut bus)?;
        bus.submit(Gather(total.write(), List::new(&handles)))?;
        assert_eq!(parts.iter().filter(|part| !part.is_idle()).count(), count);
        latch.open();
        assert_eq!(total.as_slice()?, [(1 << count) - 1; 300]);
    }
    assert!(parts.iter_mut().all(|part| part.is_idle()));
    Ok(())
}

fn a_command_larger_than_the_ring_is_refused(rig: &Rig) -> Result {
    for (capacity, fits) in [(16, false), (32, true)] {
        let mut bus = rig.open_with(|config| config.capacity = capacity)?;
        let mut buffer = bus.pinned(&[0])?;
        bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
        let sent = bus.submit(Spell::<Warp>::new(buffer.write(), List::new(&[2])));
        if !fits {
            assert_error!(sent, Error::Invalid(_), "raise the capacity");
        }
        assert_eq!(buffer.as_slice()?, [after_steps(1..2 + u32::from(fits))]);
    }
    Ok(())
}

fn replies_of_each_size_come_back(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    for round in 0..rig.scale(100, 5000) {
        let (long, wide) = (u64::MAX - u64::from(round), [round; 12].map(|r| !r));
        let replies = (
            bus.call(Echo(round as u8))?,
            bus.call(Echo(long))?,
            bus.call(Echo(wide))?,
            bus.call(Nop)?,
        );
        replies.3.wait(patience())?;
        assert_eq!(replies.2.wait(patience())?, wide);
        assert_eq!(replies.1.wait(patience())?, long);
        assert_eq!(replies.0.wait(patience())?, round as u8);
    }
    Ok(())
}

fn a_reply_keeps_while_the_ring_moves_on(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let kept = bus.call(Echo(u64::MAX))?;
    for n in 0..3 * MAX_REPLIES as u64 {
        bus.submit(Echo(0u64))?;
        let reply = bus.call(Echo(n))?;
        if n % 1000 == 0 {
            assert_eq!(reply.wait(patience())?, n);
        }
    }
    assert_eq!(kept.wait(patience())?, u64::MAX);
    Ok(())
}

fn too_many_held_replies_are_refused(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let replies = (0..MAX_REPLIES as u64).map(|n| bus.call(Echo(n)));
    let mut replies = replies.collect::<sentinel_host::Result<Vec<_>>>()?;
    assert_error!(bus.call(Echo(0u64)), Error::TooManyReplies, "drop some");
    replies.pop();
    replies.push(bus.call(Echo(MAX_REPLIES as u64 - 1))?);
    for (n, reply) in (0..).zip(replies) {
        assert_eq!(reply.wait(patience())?, n);
    }
    Ok(())
}

#[allow(unsafe_code)]
fn raw_words_reach_a_fixed_opcode(rig: &Rig) -> Result {
    assert_eq!(<Tests as Serves<fn(Echo<[u32; 4]>)>>::OPCODE, 0x800);
    let step = <Tests as Serves<fn(Step<Block>)>>::OPCODE;
    let mut bus = rig.open()?;
    let buffer = bus.pinned(&[0; 3])?;
    let (low, high) = (buffer.address() as u32, (buffer.address() >> 32) as u32);
    // SAFETY: the only handle is to the buffer, which is left alone until the wait is over.
    unsafe {
        assert_error!(bus.submit_raw(1 << 20, []), Error::Invalid(_), "opcode");
        bus.try_submit_raw(0x800, [1, 2, 3, 4])?;
        bus.submit_raw(step, [low, high, 2, 9])?;
    }
    bus.finish(patience())?;
    assert_eq!(buffer.as_slice()?, [9, 9, 0]);
    Ok(())
}

fn a_wave_comes_after_what_is_before_it_even_if_forgotten(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.zeroed(Memory::Device, 5)?);
    // All are in the ring together, where only their marks keep the waves apart.
    latch.hold(&mut bus)?;
    for salt in 0..200 {
        let scope = Scope::ALL[salt as usize / 4 % 2];
        if salt % 4 == 3 {
            on!(scope, bus.submit(Step(buffer.write(), salt)))?;
            continue;
        }
        let mut wave = bus.wave();
        for chunk in buffer.chunks_mut(1 + salt as usize % 3) {
            on!(scope, wave.submit(Step(chunk.write(), salt)))?;
        }
    }
    let ticket = bus.wave().close();
    latch.open();
    bus.wait(ticket, patience())?;
    assert!(buffer.is_idle());
    assert_eq!(buffer.to_vec()?, [after_steps(0..200); 5]);
    Ok(())
}

fn the_warps_of_a_wave_have_scratch_of_their_own(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut expected, mut buffer) = (ramp(32 * 500), bus.upload(&ramp(32 * 500))?);
    let mut wave = bus.wave();
    for (chunk, expected) in buffer.chunks_mut(32).zip(expected.chunks_mut(32)) {
        wave.submit(Rotate::<Warp>::new(chunk.write()))?;
        expected.rotate_left(1);
    }
    assert_eq!(buffer.to_vec()?, expected);
    Ok(())
}

fn statistics_count_commands_and_not_packets(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut other, monitor, fence) = (bus.queue()?, bus.monitor(), bus.fence(0)?);
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
    let counts = || {
        let stats = monitor.stats();
        (stats.processed, stats.pending, stats.errors)
    };
    assert_eq!(counts(), (0, 0, 0));
    bus.signal(&fence)?;
    latch.hold(&mut bus)?;
    bus.submit(Spell::<Block>::new(buffer.write(), List::new(&[1])))?;
    let plot = Mistake::Fail.by(0..1, false);
    other.submit(Misbehave::<Thread>::new(buffer.write(), plot))?;
    assert_eq!((counts(), bus.pending(), other.pending()), ((0, 3, 0), 2, 1));
    eventually(|| latch.is_reached());
    assert!(monitor.is_running());
    latch.open();
    other.acknowledge(patience())?;
    assert_eq!(counts(), (3, 0, 1));

    // A coarse clock may time a quick command as 0.
    let mut latch = Latch::new(&bus)?;
    latch.hold(&mut bus)?;
    eventually(|| latch.is_reached());
    let before = bus.stats();
    assert_error!(bus.finish(BRIEFLY), Error::Timeout(_));
    latch.open();
    bus.finish(patience())?;
    assert!(bus.stats().uptime > before.uptime && before.launches > 0);
    // The timing may follow the completion.
    eventually(|| bus.stats().last_batch == 1 && !bus.stats().last_dispatch.is_zero());
    Ok(())
}
