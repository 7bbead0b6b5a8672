use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::Error;
use crate::error::During;

/// Keeps the calling thread on one core.
pub fn pin_thread(core: usize) -> Result<(), Error> {
    let mut cores = CpuSet::new();
    (cores.set(core).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cores)))
        .during(format!("pin a thread to core {core}"))
}
