use sentinel_host::Scheduling;

use crate::Error;

/// Keeps the calling thread on one core.
pub fn pin_thread(core: usize) -> Result<(), Error> {
    Ok(Scheduling { core, fifo: false }.apply()?)
}
