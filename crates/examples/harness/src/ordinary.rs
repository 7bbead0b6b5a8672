//! The set-up for ordinary kernels.

use std::time::Duration;

use anyhow::Result;
use sentinel_host::cust::context::Context;
use sentinel_host::cust::device::Device;
use sentinel_host::cust::module::Module;
use sentinel_host::cust::stream::{Stream, StreamFlags};
use sentinel_host::{Bus, Table};

/// The ordinary kernels of a table's crate, and a stream to launch them on.
pub struct Ordinary {
    /// The kernels.
    pub module: Module,
    /// The stream.
    pub stream: Stream,
    _context: Context,
}

impl Ordinary {
    /// Parks `bus`, which from here on only lends memory, and loads the kernels on its GPU.
    pub fn beside<T: Table>(bus: &Bus<T>) -> Result<Self> {
        bus.park(Duration::from_secs(10))?;
        Ok(Self {
            _context: Context::new(Device::get_device(bus.config().device)?)?,
            module: Module::from_ptx(T::PTX, &[])?,
            stream: Stream::new(StreamFlags::NON_BLOCKING, None)?,
        })
    }
}

impl Drop for Ordinary {
    fn drop(&mut self) {
        // After an error, kernels may still be using memory that is about to go.
        let _ = self.stream.synchronize();
    }
}
