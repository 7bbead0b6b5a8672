//! Other CUDA code in the process, which follows no rule for the bus's sake.
#![allow(unsafe_code)]

use std::thread;
use std::time::Duration;

use sentinel_bench::{Graph, Ordinary};
use sentinel_host::cust::memory::{CopyDestination, DeviceBuffer};
use sentinel_host::cust::stream::Stream;
use sentinel_host::{Bus, Error, Memory, Nop, Residency, Table, foreign};
use sentinel_suite::*;

use crate::futures::Alarm;
use crate::rig::{Result, Rig, after_steps, eventually};

cases![
    calls_that_wait_for_the_device_return_beside_a_flood,
    the_submitter_may_make_them_too,
    an_always_resident_bus_allows_them_once_parked,
    the_bus_does_not_spoil_a_graph_capture,
    a_handler_never_reads_what_a_kernel_has_overwritten,
    blocks_that_start_late_cause_no_deadlock,
    the_bus_keeps_its_sm_beside_a_kernel_that_wants_it,
    a_panic_leaves_the_context_healthy,
    after_a_gpu_fault_every_wait_fails,
    a_fault_in_another_kernel_is_noticed,
];

/// The suite's ordinary kernels.
pub struct Kernels(Ordinary);

impl Kernels {
    pub fn load() -> Result<Self> {
        let kernels = Ordinary::load(0, Tests::PTX)?;
        // A first use may wait for the device, which a latch could be holding.
        kernels.kernel("step").and(kernels.kernel("hold"))?;
        Ok(Self(kernels))
    }

    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// Enqueues a step of up to 1024 elements.
    ///
    /// # Safety
    ///
    /// They must be the kernel's alone when it runs.
    pub unsafe fn step(&self, address: u64, len: u32, salt: u32) -> Result {
        // SAFETY: promised by the caller.
        unsafe { self.0.kernel("step")?.launch(1, len, [&address, &salt]) }
    }

    /// Enqueues blocks that each take this much shared memory until the latch is opened. Wait for
    /// the stream before dropping the latch.
    pub fn hold(&self, latch: &Latch, blocks: u32, shared_bytes: u32) -> Result {
        let hold = self.0.kernel("hold")?.with_shared_memory(shared_bytes)?;
        // SAFETY: the latch's memory lasts as long as its bus.
        unsafe { hold.launch(blocks, 1, [&latch.address()]) }
    }
}

/// Floods the bus for as long as another thread needs for `work`.
fn flood_during(bus: &mut Bus<Tests>, work: impl FnOnce() -> Result + Send) -> Result {
    let mut counters = Counters::new(bus, 256)?;
    thread::scope(|scope| {
        let other = scope.spawn(work);
        while !other.is_finished() {
            counters.chain(bus, 3000)?;
            counters.waves(bus, 3000)?;
        }
        other.join().unwrap()
    })?;
    counters.check()
}

fn disturb_repeatedly() -> Result {
    let neighbour = Neighbour::new()?;
    (0..3).try_for_each(|_| neighbour.disturb())
}

fn calls_that_wait_for_the_device_return_beside_a_flood(rig: &Rig) -> Result {
    let every_sm = rig.backend.describe(0)?.max_blocks;
    for residency in [Residency::default(), Residency::WARM] {
        for blocks in [1, every_sm] {
            let mut bus = rig.open_with(|c| (c.residency, c.blocks) = (residency, blocks))?;
            flood_during(&mut bus, disturb_repeatedly)?;
        }
    }
    Ok(())
}

fn the_submitter_may_make_them_too(rig: &Rig) -> Result {
    let neighbour = Neighbour::new()?;
    let calls = [
        Neighbour::free_device_memory,
        Neighbour::free_pinned_memory,
        Neighbour::synchronize,
        Neighbour::load_and_launch,
    ];
    for residency in [Residency::default(), Residency::WARM] {
        let mut bus = rig.open_with(|c| (c.residency, c.capacity) = (residency, 1 << 18))?;
        let mut counters = Counters::new(&bus, 1)?;
        for (call, backlog) in calls.iter().flat_map(|call| [(call, 0), (call, 200_000)]) {
            bus.launch()?;
            counters.chain(&mut bus, backlog)?;
            call(&neighbour)?;
            // Only the supervisor can bring the kernel back for the rest.
            eventually(|| bus.pending() == 0);
        }
        counters.check()?;
    }
    Ok(())
}

fn an_always_resident_bus_allows_them_once_parked(rig: &Rig) -> Result {
    let neighbour = Neighbour::new()?;
    let mut bus = rig.open_with(|config| config.residency = Residency::Always)?;
    for n in 0..3u8 {
        assert_eq!(bus.call(Echo(n))?.wait(patience())?, n);
        bus.park(patience())?;
        neighbour.disturb()?;
    }
    Ok(())
}

fn the_bus_does_not_spoil_a_graph_capture(rig: &Rig) -> Result {
    let kernels = Kernels::load()?;
    let mut bus = rig.open()?;
    let data = DeviceBuffer::<u32>::zeroed(1)?;
    let use_the_bus = |bus: &mut Bus<Tests>| -> Result {
        let mut buffer = bus.zeroed(Memory::Device, 1 << 20)?;
        let mut queue = bus.queue()?;
        queue.submit(Step::<Block>::new(buffer.write(), 1))?;
        assert!(buffer.to_vec()?.iter().all(|&element| element == 1));
        drop(buffer);
        bus.trim();
        let launches = bus.stats().launches;
        while bus.stats().launches < launches + 40 {
            bus.call(Nop)?.wait(patience())?;
        }
        Ok(bus.park(patience())?)
    };
    let graph = Graph::capture(kernels.stream(), || {
        // SAFETY: nothing else uses the element until the stream has been waited for.
        unsafe { kernels.step(data.as_device_ptr().as_raw(), 1, 5) }?;
        use_the_bus(&mut bus)?;
        thread::scope(|scope| scope.spawn(|| use_the_bus(&mut bus)).join().unwrap())
    })?;
    bus.launch()?;
    (0..2).try_for_each(|_| graph.launch(kernels.stream()))?;
    kernels.stream().synchronize()?;
    let mut found = [0];
    data.copy_to(&mut found)?;
    assert_eq!(found, [after_steps([5, 5])]);
    Ok(())
}

fn a_handler_never_reads_what_a_kernel_has_overwritten(rig: &Rig) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (data, mut expected) = (DeviceBuffer::<u32>::zeroed(64)?, 0);
    let address = data.as_device_ptr().as_raw();
    rig.backend.synchronize(0)?;
    for salt in 0..100_000 {
        // SAFETY: the kernel and the command take turns, and each is waited for.
        let elements = unsafe {
            kernels.step(address, 64, salt)?;
            kernels.stream().synchronize()?;
            foreign::read(address, 64)
        };
        expected = stepped(expected, salt);
        let reply = bus.call(Digest::<Warp>::new(elements))?;
        assert_eq!(reply.wait(patience())?, expected.wrapping_mul(64));
    }
    Ok(())
}

fn blocks_that_start_late_cause_no_deadlock(rig: &Rig) -> Result {
    let (kernels, device) = (Kernels::load()?, rig.backend.describe(0)?);
    let bus = rig.open_with(|config| config.blocks = device.max_blocks.min(8))?;
    let mut queues = [bus.queue()?, bus.queue()?, bus.queue()?];
    let (latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0; 5000])?);
    bus.park(patience())?;
    // All but two SMs are left with too little shared memory for a block of the bus.
    let shared_bytes = device.max_scratch_bytes as u32;
    kernels.hold(&latch, device.max_blocks - 2, shared_bytes)?;
    eventually(|| latch.is_reached());
    for salt in 0..60 {
        queues[salt as usize % 3].submit(Step::<Grid>::new(buffer.write(), salt))?;
        if salt == 50 {
            assert_eq!(buffer.as_slice()?, [after_steps(0..=50); 5000]);
            latch.open();
        }
    }
    kernels.stream().synchronize()?;
    assert_eq!(buffer.as_slice()?, [after_steps(0..60); 5000]);
    Ok(())
}

/// The neighbour always has blocks waiting, and none that gets an SM gives it back.
fn the_bus_keeps_its_sm_beside_a_kernel_that_wants_it(rig: &Rig) -> Result {
    let (kernels, device) = (Kernels::load()?, rig.backend.describe(0)?);
    // Long enough that a busy host still renews in time.
    let residency = Residency::KeepWarm { limit: Duration::from_millis(150) };
    let mut bus = rig.open_with(|config| config.residency = residency)?;
    let latch = Latch::new(&bus)?;
    bus.call(Nop)?.wait(patience())?;
    kernels.hold(&latch, 2 * device.max_blocks, device.max_scratch_bytes as u32)?;
    eventually(|| latch.is_reached());
    let launches = bus.stats().launches;
    while bus.stats().launches < launches + 4 {
        assert_eq!(bus.call(Echo(7u8))?.wait(patience())?, 7);
    }
    latch.open();
    Ok(kernels.stream().synchronize()?)
}

fn a_panic_leaves_the_context_healthy(rig: &Rig) -> Result {
    let (neighbour, mut bus) = (Neighbour::new()?, rig.open_wide()?);
    let (mut claimed, plot) = (bus.pinned(&[0])?, Mistake::Overrun.by(0..10_000, true));
    bus.submit(Misbehave::<Grid>::new(claimed.write(), plot))?;
    assert!(bus.acknowledge(patience())?.is_some());
    neighbour.disturb()
}

/// An address at which nothing is mapped.
const NOWHERE: u64 = 256;

fn after_a_gpu_fault_every_wait_fails(rig: &Rig) -> Result {
    let body = || {
        let mut bus = rig.open_with(|config| config.capacity = 4)?;
        let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
        let (fence, monitor) = (bus.fence(0)?, bus.monitor());
        latch.hold(&mut bus)?;
        // SAFETY: none, on purpose: the GPU faults, in a process that is there for it.
        let ticket = bus.submit(Step::<Thread>::new(unsafe { foreign::write(NOWHERE, 1) }, 0))?;
        bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
        let (mut reply, value) = (bus.call(Echo(1u8))?, bus.signal(&fence)?);
        let alarm = Alarm::set(&mut reply);
        latch.open();
        eventually(|| monitor.check().is_err() && alarm.has_rung());
        let outcome = bus.wait(ticket, patience());
        assert_error!(outcome, Error::Driver { .. }, "ILLEGAL_ADDRESS", "restart");
        assert_error!(futures_executor::block_on(reply), Error::Driver { .. });
        assert_error!(fence.wait(value, patience()), Error::Driver { .. });
        assert_error!(buffer.as_slice(), Error::Driver { .. });
        assert_error!(bus.is_done(ticket), Error::Driver { .. });
        let filled = (0..4).try_for_each(|_| bus.submit(Nop).map(drop));
        assert_error!(filled, Error::Driver { .. });
        assert_error!(bus.park(patience()), Error::Driver { .. });
        assert!(!bus.is_running());
        assert_error!(bus.shutdown(patience()), Error::Driver { .. });
        Ok(())
    };
    rig.apart(&[], body).map(drop)
}

fn a_fault_in_another_kernel_is_noticed(rig: &Rig) -> Result {
    let body = || {
        let (kernels, mut parked) = (Kernels::load()?, rig.open()?);
        let mut running = rig.open_with(|config| config.residency = Residency::Always)?;
        parked.park(patience())?;
        // SAFETY: as above.
        unsafe { kernels.step(NOWHERE, 1, 0) }?;
        assert!(kernels.stream().synchronize().is_err());
        for bus in [&mut parked, &mut running] {
            let outcome = bus.call(Nop).and_then(|reply| reply.wait(patience()));
            assert_error!(outcome, Error::Driver { .. });
        }
        Ok(())
    };
    rig.apart(&[], body).map(drop)
}
