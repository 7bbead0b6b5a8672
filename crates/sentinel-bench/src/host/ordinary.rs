//! The set-up of ordinary kernel launches.

use anyhow::Result;
use sentinel_host::cust::context::Context;
use sentinel_host::cust::device::Device;
use sentinel_host::cust::module::Module;
use sentinel_host::cust::stream::{Stream, StreamFlags};
use sentinel_host::cust::{self, CudaFlags};
use sentinel_host::{Bus, Table};

use super::run::TIMEOUT;

/// The least module there is. Its kernel is called `empty`.
pub const EMPTY_KERNEL: &str =
    ".version 8.4\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// Ordinary kernels, and a stream to launch them on.
pub struct Ordinary {
    /// The kernels.
    pub module: Module,
    /// The stream.
    pub stream: Stream,
    /// The GPU's primary context, which is current on the thread that loaded the kernels.
    pub context: Context,
}

impl Ordinary {
    /// Loads `ptx` on a GPU.
    pub fn load(device: u32, ptx: &str) -> Result<Self> {
        cust::init(CudaFlags::empty())?;
        Ok(Self {
            context: Context::new(Device::get_device(device)?)?,
            module: Module::from_ptx(ptx, &[])?,
            stream: Stream::new(StreamFlags::NON_BLOCKING, None)?,
        })
    }

    /// Parks `bus`, which from here on only lends memory, and loads the kernels of its table's crate.
    pub fn beside<T: Table>(bus: &Bus<T>) -> Result<Self> {
        bus.park(TIMEOUT)?;
        Self::load(bus.config().device, T::PTX)
    }
}

impl Drop for Ordinary {
    fn drop(&mut self) {
        // After an error, kernels may still be using memory that is about to go.
        let _ = self.stream.synchronize();
    }
}
