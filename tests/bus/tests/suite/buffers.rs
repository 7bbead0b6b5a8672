//! Buffers beside a running bus: access, slices, reuse of their memory, and foreign memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use sentinel_host::{Error, MAX_LEN, Memory, foreign};
use sentinel_suite::*;

use crate::rig::{BRIEFLY, Result, Rig, eventually, ramp};

cases![
    other_buffers_come_and_go_while_a_command_runs,
    the_host_may_read_but_not_write_what_a_command_reads,
    memory_is_used_again_only_after_its_commands,
    a_command_touches_only_its_slice,
    bad_ranges_casts_and_lengths_are_refused,
    too_much_memory_is_an_error_and_the_bus_goes_on,
    owned_chunks_do_not_wait_for_each_other,
    a_buffer_outlives_its_bus,
    a_handler_never_reads_what_the_host_has_overwritten,
    registered_memory_enters_through_the_unsafe_door,
];

const MEMORIES: [Memory; 2] = [Memory::Pinned, Memory::Device];

fn other_buffers_come_and_go_while_a_command_runs(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let mut latch = Latch::new(&bus)?;
    let held = latch.hold(&mut bus)?;
    eventually(|| latch.is_reached());
    for memory in MEMORIES {
        for len in [0, 1, 5000, 1 << 20, 5_000_003] {
            let mut buffer = bus.zeroed::<u32>(memory, len)?;
            assert_eq!((buffer.len(), buffer.memory()), (len, memory));
            assert!(buffer.address().is_multiple_of(256) && buffer.to_vec()? == vec![0; len]);
            buffer.copy_from(&ramp(len))?;
            assert!(buffer.to_vec()? == ramp(len));
        }
    }
    bus.trim();
    assert!(!bus.is_done(held)?);
    Ok(())
}

fn the_host_may_read_but_not_write_what_a_command_reads(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.timeout = BRIEFLY)?;
    for memory in MEMORIES {
        let (mut from, mut to) = (bus.zeroed(memory, 2)?, bus.zeroed(memory, 2)?);
        let mut latch = Latch::new(&bus)?;
        from.copy_from(&[1, 2])?;
        latch.hold(&mut bus)?;
        bus.submit(Blend::<Warp>::new(to.write(), from.read()))?;
        assert_eq!(from.to_vec()?, [1, 2]);
        assert_error!(from.copy_from(&[0, 0]), Error::Timeout(_));
        assert_error!(from.slice_mut(1..).zero(), Error::Timeout(_));
        assert_error!(to.slice(..1).to_vec(), Error::Timeout(_));
        assert!(to.outcome().is_none());
        latch.open();
        bus.finish(patience())?;
        assert!(matches!(to.outcome(), Some(Ok(()))));
        assert_eq!(to.to_vec()?, [2, 1]);
    }
    Ok(())
}

fn memory_is_used_again_only_after_its_commands(rig: &Rig) -> Result {
    let bus = rig.open()?;
    let mut queue = bus.queue()?;
    for (memory, len) in MEMORIES.iter().flat_map(|&m| [(m, 100), (m, 100_000)]) {
        let (mut latch, mut busy) = (Latch::new(&bus)?, bus.zeroed::<u32>(memory, len)?);
        let address = busy.address();
        latch.hold(&mut queue)?;
        queue.submit(Step::<Block>::new(busy.write(), 7))?;
        drop(busy);
        let during = bus.zeroed::<u32>(memory, len)?;
        assert_ne!(during.address(), address);
        latch.open();
        queue.finish(patience())?;
        let after = [bus.zeroed::<u32>(memory, len)?, bus.zeroed(memory, len)?];
        assert!(after.iter().any(|buffer| buffer.address() == address));
        for buffer in after.iter().chain([&during]) {
            assert!(buffer.to_vec()? == vec![0; len]);
        }
    }
    Ok(())
}

fn a_command_touches_only_its_slice(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    for (memory, scope) in MEMORIES.iter().flat_map(|&m| Scope::ALL.map(|s| (m, s))) {
        let mut buffer = bus.zeroed(memory, 10)?;
        buffer.slice_mut(1..=3).copy_from(&[1, 2, 3])?;
        let (left, right) = buffer.slice_mut(1..).split_at(3);
        let (to, from) = (right.slice(2..5).write(), left.shared().read());
        on!(scope, bus.submit(Blend(to, from)))?;
        on!(scope, bus.submit(Step(buffer.slice_mut(10..).write(), 9)))?;
        assert_eq!(buffer.to_vec()?, [0, 1, 2, 3, 0, 0, 3, 2, 1, 0]);
    }
    Ok(())
}

fn bad_ranges_casts_and_lengths_are_refused(rig: &Rig) -> Result {
    let bus = rig.open()?;
    let mut buffer = bus.upload(&[0u8; 12])?;
    for (start, end) in [(0, 13), (13, 13), (5, 4), (usize::MAX, usize::MAX)] {
        let sliced = catch_unwind(AssertUnwindSafe(|| buffer.slice(start..end).len()));
        assert!(sliced.is_err());
    }
    assert_eq!(buffer.slice(4..).cast::<u32>()?.len(), 2);
    assert_error!(buffer.slice(..).cast::<u64>(), Error::Invalid(_), "u64");
    assert_error!(buffer.slice(1..5).cast::<u32>(), Error::Invalid(_), "aligned");
    assert_error!(buffer.copy_from(&[0; 13]), Error::Invalid(_), "13");
    assert_error!(buffer.copy_to(&mut [0; 11]), Error::Invalid(_), "11");
    let buffer = buffer.into_pinned().expect_err("it is in device memory");
    assert_error!(buffer.into_chunks(0), Error::Invalid(_));
    Ok(())
}

fn too_much_memory_is_an_error_and_the_bus_goes_on(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    // More than any machine's address space.
    let vast = bus.zeroed::<[u8; 1 << 16]>(Memory::Device, MAX_LEN);
    assert_error!(vast, Error::OutOfMemory { .. }, "out of device memory");
    assert_error!(bus.pinned_zeroed::<u8>(MAX_LEN + 1), Error::Invalid(_), "too long");
    let mut buffer = bus.upload(&[0])?;
    bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
    assert_eq!(buffer.to_vec()?, [1]);
    Ok(())
}

fn owned_chunks_do_not_wait_for_each_other(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut latch, whole) = (Latch::new(&bus)?, bus.pinned(&ramp(10))?);
    let address = whole.address();
    let [mut busy, middle, mut last] = whole.into_chunks(4)?.try_into().expect("three chunks");
    latch.hold(&mut bus)?;
    bus.submit(Step::<Thread>::new(busy.write(), 1))?;
    assert_eq!((middle.address(), last.as_mut_slice()?), (address + 16, &mut [8, 9][..]));
    drop((busy, middle, last));
    assert_ne!(bus.pinned(&ramp(10))?.address(), address);
    Ok(())
}

fn a_buffer_outlives_its_bus(rig: &Rig) -> Result {
    for memory in MEMORIES {
        let mut bus = rig.open()?;
        let mut buffer = bus.zeroed(memory, 3)?;
        bus.submit(Step::<Block>::new(buffer.write(), 4))?;
        drop(bus);
        assert_eq!(buffer.to_vec()?, [4; 3]);
        buffer.slice_mut(1..).zero()?;
        assert_eq!(buffer.to_vec()?, [4, 0, 0]);
    }
    Ok(())
}

/// A resident kernel's caches could keep what it read before.
fn a_handler_never_reads_what_the_host_has_overwritten(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (2, 64))?;
    for memory in MEMORIES {
        let (mut from, mut to) = (bus.zeroed(memory, 128)?, bus.pinned_zeroed(128)?);
        for round in 0..rig.scale(200, 100_000) {
            from.copy_from(&[round; 128])?;
            to.as_mut_slice()?.fill(0);
            let scope = Scope::ALL[1 + round as usize / 4 % 3];
            on!(scope, bus.submit(Blend(to.write(), from.read())))?;
            assert_eq!(to.as_slice()?, [round; 128], "{scope:?} in {memory} memory");
        }
    }
    Ok(())
}

#[allow(unsafe_code)]
fn registered_memory_enters_through_the_unsafe_door(rig: &Rig) -> Result {
    let (mut bus, mut memory) = (rig.open()?, ramp(100_000));
    let bytes = sentinel_kernel::bytemuck::cast_slice_mut::<_, u8>(&mut memory);
    // SAFETY: the vector is left alone until the command has finished and the registration is gone.
    unsafe {
        let registration = bus.register(NonNull::from(bytes))?;
        let from = foreign::read(registration.address(), 3);
        let to = foreign::write(registration.address() + 4 * 99_997, 3);
        bus.submit(Blend::<Block>::new(to, from))?;
        bus.finish(patience())?;
    }
    let expected = [(99_997, 2), (99_998, 1), (99_999, 0)].map(|(x, salt)| stepped(x, salt));
    assert_eq!(memory[99_997..], expected);
    Ok(())
}
