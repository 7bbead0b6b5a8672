//! Ordering between the bus and ordinary CUDA streams.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use sentinel_bench::Graph;
use sentinel_host::cust::context::legacy::{Context, ContextFlags};
use sentinel_host::cust::device::Device;
use sentinel_host::cust::stream::{Stream, StreamFlags};
use sentinel_host::cust::sys;
use sentinel_host::{Backend, Buffer, Error, Memory, Nop, Queue};
use sentinel_suite::*;

use crate::neighbours::Kernels;
use crate::rig::{BRIEFLY, Result, Rig, after_steps, eventually, failure};

cases![
    a_stream_waits_for_a_command,
    a_queue_waits_for_a_stream_while_others_go_on_and_the_kernel_parks,
    lent_buffers_alternate_beside_module_loads,
    lending_works_with_one_connection,
    lending_works_with_blocking_launches,
    lending_survives_a_panic,
    lending_survives_any_number_of_panics,
    a_held_stream_needs_no_relaunch_from_the_host,
    each_held_stream_waits_only_for_its_own_command,
    a_loan_lasts_even_if_its_closure_panics,
    a_loan_that_fails_has_waited_for_its_stream,
    a_loan_that_cannot_be_waited_for_never_ends,
    the_cpu_backend_has_no_streams,
];

const LEN: usize = 256;

/// Has an ordinary kernel step a buffer, in the queue's order.
fn lend(
    kernels: &Kernels,
    queue: &mut Queue<Tests>,
    buffer: &mut Buffer<u32>,
    salt: u32,
) -> Result {
    queue.lend(kernels.stream(), [buffer.slice_mut(..).into()], |[address]| {
        // SAFETY: the buffer is lent for writing.
        unsafe { kernels.step(address, LEN as u32, salt) }
    })?
}

fn a_stream_waits_for_a_command(rig: &Rig) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (mut before, mut after) = (Latch::new(&bus)?, Latch::new(&bus)?);
    let (mut buffer, probe) = (bus.pinned(&[0; LEN])?, Latch::new(&bus)?);
    probe.open();
    before.hold(&mut bus)?;
    let ticket = bus.submit(Step::<Block>::new(buffer.write(), 1))?;
    bus.hold_stream(kernels.stream(), ticket)?;
    kernels.hold(&probe, 1, 0)?;
    // SAFETY: the stream comes after the buffer's one command, and is waited for below.
    unsafe { kernels.step(buffer.address(), LEN as u32, 2) }?;
    // The stream must not wait for this one.
    after.hold(&mut bus)?;
    thread::sleep(4 * BRIEFLY);
    assert!(!probe.is_reached());
    before.open();
    kernels.stream().synchronize()?;
    assert_eq!(buffer.as_slice()?, [after_steps(1..3); LEN]);
    Ok(())
}

fn a_queue_waits_for_a_stream_while_others_go_on_and_the_kernel_parks(rig: &Rig) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (mut other, latch) = (bus.queue()?, Latch::new(&bus)?);
    kernels.hold(&latch, 1, 0)?;
    let stream_done = bus.after_stream(kernels.stream())?;
    let behind = bus.submit(Nop)?;
    other.call(Nop)?.wait(patience())?;
    let launches = bus.stats().launches;
    eventually(|| bus.stats().launches > launches + 2);
    assert!(!bus.is_done(stream_done)? && !bus.is_done(behind)?);
    latch.open();
    eventually(|| bus.pending() == 0);
    Ok(kernels.stream().synchronize()?)
}

/// Has two queues and a stream take turns with a buffer, while another thread loads modules.
/// Each of the `panics` ends a launch before it reaches what the stream waits for.
fn alternate(rig: &Rig, panics: u32) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open_wide()?);
    let (mut other, mut buffer) = (bus.queue()?, bus.zeroed(Memory::Device, LEN)?);
    let loader = thread::spawn(|| {
        let neighbour = Neighbour::new()?;
        (0..10).try_for_each(|_| neighbour.disturb())
    });
    let mut salts = 0..0;
    while salts.end < 300 || !loader.is_finished() {
        let round = salts.end / 3;
        let scope = Scope::ALL[round as usize % 4];
        other.submit(Step::<Warp>::new(buffer.write(), salts.end))?;
        on!(scope, bus.submit(Step(buffer.write(), salts.end + 1)))?;
        let panics = if round % 10 == 9 { panics } else { 0 };
        for _ in 0..panics {
            let plot = Mistake::Panic.by(0..1, true);
            on!(scope, bus.submit(Misbehave(buffer.write(), plot)))?;
        }
        lend(&kernels, &mut bus, &mut buffer, salts.end + 2)?;
        salts.end += 3;
        if panics > 0 {
            kernels.stream().synchronize()?;
            assert_eq!(failure(buffer.to_vec()).count, u64::from(panics));
            bus.acknowledge(patience())?;
        }
    }
    assert_eq!(buffer.to_vec()?, [after_steps(salts); LEN]);
    loader.join().unwrap()
}

const ONE_CONNECTION: [(&str, &str); 1] = [("CUDA_DEVICE_MAX_CONNECTIONS", "1")];

fn lent_buffers_alternate_beside_module_loads(rig: &Rig) -> Result {
    alternate(rig, 0)
}

fn lending_works_with_one_connection(rig: &Rig) -> Result {
    rig.apart(&ONE_CONNECTION, || alternate(rig, 0)).map(drop)
}

fn lending_works_with_blocking_launches(rig: &Rig) -> Result {
    let variables = [("CUDA_LAUNCH_BLOCKING", "1")];
    rig.apart(&variables, || alternate(rig, 1)).map(drop)
}

fn lending_survives_a_panic(rig: &Rig) -> Result {
    rig.apart(&ONE_CONNECTION, || alternate(rig, 1)).map(drop)
}

fn lending_survives_any_number_of_panics(rig: &Rig) -> Result {
    rig.apart(&ONE_CONNECTION, || alternate(rig, 200)).map(drop)
}

/// The panics, on this queue and on one that it follows, all come while a free waits for the stream.
fn a_held_stream_needs_no_relaunch_from_the_host(rig: &Rig) -> Result {
    const PANICS: u64 = 500;
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (mut other, mut latch) = (bus.queue()?, Latch::new(&bus)?);
    let (mut buffer, plot) = (bus.zeroed(Memory::Device, LEN)?, Mistake::Panic.by(0..1, false));
    let neighbour = Neighbour::new()?;
    latch.hold(&mut bus)?;
    for queue in [&mut other, &mut bus] {
        for scope in Scope::ALL.iter().cycle().take(PANICS as usize) {
            on!(scope, queue.submit(Misbehave(buffer.write(), plot)))?;
        }
    }
    lend(&kernels, &mut bus, &mut buffer, 3)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(4 * BRIEFLY);
            latch.open();
        });
        neighbour.disturb()
    })?;
    kernels.stream().synchronize()?;
    assert_eq!(other.acknowledge(patience())?.map(|failure| failure.count), Some(PANICS));
    assert!(bus.acknowledge(patience())?.is_some_and(|failure| failure.count >= PANICS));
    assert_eq!(buffer.to_vec()?, [3; LEN]);
    Ok(())
}

/// All the holds are enqueued before the first of their launches starts.
fn each_held_stream_waits_only_for_its_own_command(rig: &Rig) -> Result {
    let streams = [Kernels::load()?, Kernels::load()?, Kernels::load()?];
    let mut bus = rig.open()?;
    let mut latches = [Latch::new(&bus)?, Latch::new(&bus)?, Latch::new(&bus)?];
    for (kernels, latch) in streams.iter().zip(&mut latches) {
        let ticket = latch.hold(&mut bus)?;
        bus.hold_stream(kernels.stream(), ticket)?;
    }
    // The launch that was there before is now overdue, and takes no second command.
    thread::sleep(4 * BRIEFLY);
    for (still_held, (kernels, latch)) in [2, 1, 0].into_iter().zip(streams.iter().zip(&latches)) {
        latch.open();
        kernels.stream().synchronize()?;
        assert_eq!(bus.pending(), still_held);
    }
    Ok(())
}

fn a_loan_lasts_even_if_its_closure_panics(rig: &Rig) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0; LEN])?);
    let enqueue = |[address]: [u64; 1]| -> Result {
        kernels.hold(&latch, 1, 0)?;
        // SAFETY: the buffer is lent for writing.
        unsafe { kernels.step(address, LEN as u32, 3) }?;
        panic!("on purpose")
    };
    let loans = [buffer.slice_mut(..).into()];
    let lent = catch_unwind(AssertUnwindSafe(|| bus.lend(kernels.stream(), loans, enqueue)));
    assert!(lent.is_err() && !buffer.is_idle());
    latch.open();
    assert_eq!(buffer.as_slice()?, [3; LEN]);
    Ok(())
}

/// The bus's events cannot be recorded on a stream of another context.
fn a_loan_that_fails_has_waited_for_its_stream(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut buffer, is_over) = (bus.pinned(&[0; LEN])?, Arc::new(AtomicBool::new(false)));
    let _context = Context::create_and_push(ContextFlags::SCHED_AUTO, Device::get_device(0)?)?;
    let (stream, flag) = (Stream::new(StreamFlags::DEFAULT, None)?, Arc::clone(&is_over));
    let work = move || {
        thread::sleep(10 * BRIEFLY);
        flag.store(true, Ordering::Release);
    };
    let lent =
        bus.lend(&stream, [buffer.slice_mut(..).into()], |_| stream.add_callback(Box::new(work)));
    assert_error!(lent, Error::Driver { .. });
    assert!(is_over.load(Ordering::Acquire) && buffer.is_idle());
    Ok(bus.call(Nop)?.wait(patience())?)
}

fn a_loan_that_cannot_be_waited_for_never_ends(rig: &Rig) -> Result {
    let (kernels, mut bus) = (Kernels::load()?, rig.open()?);
    let (stream, mut buffer) = (kernels.stream(), bus.pinned(&[0; LEN])?);
    Graph::capture(stream, || {
        let refused = bus.lend(stream, [buffer.slice_mut(..).into()], |_| unreachable!());
        assert_error!(refused, Error::Invalid(_), "being captured");
        Ok(())
    })?;
    assert!(buffer.is_idle());
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is live.
    let capture = |_| unsafe { sys::cuStreamBeginCapture_v2(stream.as_inner(), mode) };
    let lent = bus.lend(stream, [buffer.slice_mut(..).into()], capture);
    // SAFETY: as above, and the pointer is a valid place for the graph.
    unsafe { sys::cuStreamEndCapture(stream.as_inner(), &mut std::ptr::null_mut()) };
    assert_error!(lent, Error::Invalid(_), "being captured");
    assert!(!buffer.is_idle() && buffer.as_slice().is_err());
    Ok(())
}

fn the_cpu_backend_has_no_streams(rig: &Rig) -> Result {
    let neighbour = Neighbour::new()?;
    let mut bus = rig.open_with(|config| config.backend = Backend::Cpu)?;
    let refused = bus.after_stream(neighbour.stream());
    assert_error!(refused, Error::Unsupported(_), "wait on the host");
    Ok(())
}
