//! Every way in which a bus or its process ends.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child};
use std::{mem, thread};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use sentinel_host::{Error, Memory, Nop, Residency};
use sentinel_suite::*;

use crate::futures::Alarm;
use crate::rig::{BRIEFLY, Result, Rig, after_steps, eventually};

cases![
    dropping_or_shutting_down_drains_a_full_ring,
    a_bus_can_close_as_soon_as_it_opens,
    a_handler_that_never_ends_makes_everything_time_out,
    ctrl_c_ends_a_flood,
    exit_ends_a_flood,
];

fn dropping_or_shutting_down_drains_a_full_ring(rig: &Rig) -> Result {
    for shuts_down in [false, true] {
        let mut bus = rig.open_with(|config| config.capacity = 64)?;
        let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
        latch.hold(&mut bus)?;
        for salt in 0..63 {
            bus.try_submit(Step::<Block>::new(buffer.write(), salt))?;
        }
        assert_error!(bus.try_submit(Nop), Error::Full);
        let opener = thread::spawn(move || {
            thread::sleep(BRIEFLY);
            drop(latch);
        });
        if shuts_down {
            bus.shutdown(patience())?;
        } else {
            drop(bus);
        }
        assert!(buffer.is_idle());
        assert_eq!(buffer.as_slice()?, [after_steps(0..63)]);
        opener.join().unwrap();
    }
    Ok(())
}

/// Blocks may still be starting, and must not find their memory gone.
fn a_bus_can_close_as_soon_as_it_opens(rig: &Rig) -> Result {
    for _ in 0..rig.scale(40, 5) {
        let bus = rig.open_with(|config| (config.blocks, config.lanes) = (8, 32))?;
        bus.shutdown(patience())?;
    }
    Ok(())
}

fn a_handler_that_never_ends_makes_everything_time_out(rig: &Rig) -> Result {
    let body = || {
        let mut bus = rig.open_with(|config| config.timeout = BRIEFLY)?;
        let (mut latch, mut behind) = (Latch::new(&bus)?, bus.zeroed(Memory::Device, 100_000)?);
        let (address, fence) = (behind.address(), bus.fence(0)?);
        latch.hold(&mut bus)?;
        eventually(|| latch.is_reached());
        mem::forget(latch);
        let ticket = bus.submit(Step::<Block>::new(behind.write(), 1))?;
        let mut completion = bus.completion(ticket)?;
        let alarm = Alarm::set(&mut completion);
        assert_error!(bus.wait(ticket, 10 * BRIEFLY), Error::Timeout(_), "never ends");
        assert_error!(fence.wait(bus.signal(&fence)?, BRIEFLY), Error::Timeout(_));
        assert_error!(bus.acknowledge(BRIEFLY), Error::Timeout(_));
        drop(behind);
        bus.trim();
        assert_ne!(bus.zeroed::<u32>(Memory::Device, 100_000)?.address(), address);
        assert_error!(bus.shutdown(BRIEFLY), Error::Timeout(_));
        assert_error!(completion.wait(patience()), Error::Closed);
        assert!(alarm.has_rung());
        Ok(())
    };
    rig.apart(&[], body).map(drop)
}

/// Starts a process that floods a warm bus from another thread, says so, and calls `then`.
fn flooding(rig: &Rig, then: fn()) -> Result<Child> {
    rig.spawn(&[], || {
        let mut bus = rig.open_with(|config| config.residency = Residency::WARM)?;
        let (mut counters, monitor) = (Counters::new(&bus, 1)?, bus.monitor());
        thread::spawn(move || counters.chain(&mut bus, u64::MAX));
        eventually(|| monitor.stats().launches > 3 && monitor.stats().processed > 10_000);
        println!("flooding");
        then();
        anyhow::bail!("the process was not ended")
    })
}

#[allow(unsafe_code)]
fn ctrl_c_ends_a_flood(rig: &Rig) -> Result {
    // A shell's background jobs start with this signal ignored.
    // SAFETY: the default action runs no code of ours.
    unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
    let mut child = flooding(rig, || thread::sleep(patience()))?;
    BufReader::new(child.stdout.as_mut().expect("piped")).read_line(&mut String::new())?;
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT)?;
    assert_eq!(child.wait()?.signal(), Some(Signal::SIGINT as i32));
    Ok(())
}

fn exit_ends_a_flood(rig: &Rig) -> Result {
    let output = flooding(rig, || process::exit(7))?.wait_with_output()?;
    assert_eq!(output.status.code(), Some(7), "{}", output.status);
    Ok(())
}
