//! A forked child, and a handler that uses the host's API on the CPU backend.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use sentinel_host::{Backend, Bus, Error, Memory, Nop, Residency};
use sentinel_kernel::{Command, Fault, Handler, In, table};
use sentinel_suite::*;

use crate::rig::{Result, Rig, after_steps};

cases![
    a_forked_child_is_refused_and_the_parent_is_right,
    a_handler_cannot_pass_its_handles_to_a_bus
];

fn a_forked_child_is_refused_and_the_parent_is_right(rig: &Rig) -> Result {
    let body = || {
        let mut bus = rig.open_with(|config| config.residency = Residency::WARM)?;
        let (mut pinned, on_device) = (bus.pinned(&[0])?, bus.upload(&[0; 100_000])?);
        let (fence, monitor) = (bus.fence(0)?, bus.monitor());
        let ticket = bus.submit(Step::<Thread>::new(pinned.write(), 0))?;
        let reply = bus.call(Echo(7u8))?;
        bus.finish(patience())?;
        // SAFETY: the child takes no lock but the allocator's, which a fork leaves free.
        let ForkResult::Parent { child } = unsafe { fork() }? else {
            let refusals = catch_unwind(AssertUnwindSafe(move || {
                assert_error!(
                    bus.submit(Step::<Thread>::new(pinned.write(), 9)),
                    Error::Forked,
                    "fork"
                );
                assert_error!(bus.try_submit(Nop), Error::Forked);
                assert_error!(bus.call(Nop), Error::Forked);
                assert_error!(bus.wait(ticket, patience()), Error::Forked);
                assert_error!(bus.is_done(ticket), Error::Forked);
                assert_error!(bus.signal(&fence), Error::Forked);
                assert_error!(fence.wait(1, patience()), Error::Forked);
                assert_error!(futures_executor::block_on(reply), Error::Forked);
                assert_error!(pinned.copy_from(&[9]), Error::Forked);
                assert_error!(on_device.to_vec(), Error::Forked);
                assert_error!(bus.zeroed::<u8>(Memory::Pinned, 1), Error::Forked);
                assert_error!(bus.queue(), Error::Forked);
                assert_error!(bus.acknowledge(patience()), Error::Forked);
                assert_error!(bus.park(patience()), Error::Forked);
                assert_error!(bus.launch(), Error::Forked);
                assert!(!monitor.is_running());
                drop(on_device);
                bus.trim();
                assert_error!(bus.shutdown(patience()), Error::Forked);
                if rig.backend == Backend::Cuda {
                    assert_error!(Bus::<Tests>::open_with(rig.config()), Error::Forked);
                }
            }));
            // SAFETY: ends the process, without the parent's exit handlers.
            unsafe { nix::libc::_exit(refusals.is_err().into()) }
        };
        assert_eq!(waitpid(child, None)?, WaitStatus::Exited(child, 0));
        bus.submit(Step::<Thread>::new(pinned.write(), 1))?;
        assert_eq!(pinned.as_slice()?, [after_steps(0..2)]);
        assert_eq!((reply.wait(patience())?, bus.stats().processed), (7, 3));
        Ok(())
    };
    rig.apart(&[], body).map(drop)
}

static ELSEWHERE: Mutex<Option<Bus<Tests>>> = Mutex::new(None);

/// Sends its handle on, in a command that could outlast the buffer.
#[derive(Command)]
struct Smuggle<'a>(In<'a, u32>);

impl Handler for Smuggle<'_> {
    type Scope = sentinel_kernel::Thread;

    fn run(self, _: &Self::Scope) -> std::result::Result<(), Fault> {
        let sent = ELSEWHERE.lock().unwrap().as_mut().unwrap().submit(Digest::<Warp>::new(self.0));
        Fault::unless(matches!(sent, Err(Error::NotOurs("buffer"))), "the handle was taken")
    }
}

table!(Smugglers { Smuggle });

fn a_handler_cannot_pass_its_handles_to_a_bus(rig: &Rig) -> Result {
    let body = || {
        *ELSEWHERE.lock().unwrap() = Some(rig.open()?);
        let mut bus = rig.open_table::<Smugglers>((), |config| config.backend = Backend::Cpu)?;
        let buffer = bus.upload(&[1])?;
        bus.submit(Smuggle(buffer.read()))?;
        Ok(bus.finish(patience())?)
    };
    rig.apart(&[], body).map(drop)
}
