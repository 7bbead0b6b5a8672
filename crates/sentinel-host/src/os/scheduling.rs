//! Pinning a submitting thread.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::error::{Error, Result};

/// Where and how a thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduling {
    /// The one core that it may run on.
    pub core: usize,
    /// Whether it runs under `SCHED_FIFO`, ahead of every ordinary thread.
    pub fifo: bool,
}

impl Scheduling {
    /// Applies this to the calling thread, for good. If only `SCHED_FIFO` is refused, the thread
    /// stays pinned.
    pub fn apply(self) -> Result<()> {
        let Self { core, fifo } = self;
        let mut cores = CpuSet::new();
        cores.set(core).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cores)).map_err(|errno| {
            Error::System(format!("cannot pin the thread to core {core} ({errno}): choose a core that this process may use"))
        })?;
        if fifo {
            let lowest = libc::sched_param { sched_priority: 1 };
            // SAFETY: the parameter outlives the call.
            let status = unsafe {
                libc::sched_setscheduler(0, libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, &lowest)
            };
            Errno::result(status).map_err(|errno| {
                Error::System(format!("SCHED_FIFO was refused ({errno}): give the program CAP_SYS_NICE, or raise RLIMIT_RTPRIO"))
            })?;
        }
        Ok(())
    }
}
