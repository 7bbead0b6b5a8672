//! The set-up of ordinary kernel launches.

use anyhow::Result;
use sentinel_host::cust::context::Context;
use sentinel_host::cust::device::Device;
use sentinel_host::cust::module::Module;
use sentinel_host::cust::stream::{Stream, StreamFlags};
use sentinel_host::cust::{self, CudaFlags};
use sentinel_host::{Backend, Bus, Table};

use super::graph::Graph;
use super::kernel::Kernel;
use super::run::TIMEOUT;

/// The least module there is. Its kernel is called `empty`.
pub const EMPTY_KERNEL: &str =
    ".version 8.4\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

/// Ordinary kernels, and a stream to launch them on.
pub struct Ordinary {
    module: Module,
    /// The stream.
    pub stream: Stream,
    /// The GPU's primary context, which is current on the thread that loaded the kernels.
    pub context: Context,
    overlaps: bool,
}

impl Ordinary {
    /// Loads `ptx` on a GPU.
    pub fn load(device: u32, ptx: &str) -> Result<Self> {
        cust::init(CudaFlags::empty())?;
        Ok(Self {
            context: Context::new(Device::get_device(device)?)?,
            module: Module::from_ptx(ptx, &[])?,
            stream: Stream::new(StreamFlags::NON_BLOCKING, None)?,
            overlaps: false,
        })
    }

    /// Parks `bus`, which from here on only lends memory, and loads the kernels of its table's crate.
    pub fn beside<T: Table>(bus: &Bus<T>) -> Result<Self> {
        bus.park(TIMEOUT)?;
        Self::load(bus.config().device, T::PTX)
    }

    /// Loads `ptx` for programmatic dependent launch, in which a graph's kernel starts before the
    /// last has ended. GPUs before compute capability 9.0 have none.
    ///
    /// A kernel waits for the last as it starts, or else where its code has the comment `// wait`.
    pub fn overlapping(device: u32, ptx: &str) -> Result<Option<Self>> {
        if Backend::Cuda.describe(device)?.compute_capability < Some(90) {
            return Ok(None);
        }
        let mut kernels = Self::load(device, &with_dependency_control(ptx))?;
        kernels.overlaps = true;
        Ok(Some(kernels))
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel<'_>> {
        Ok(Kernel::new(self.module.get_function(name)?, &self.stream))
    }

    /// A graph of the launches that `enqueue` puts on the stream.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        Graph::capture_with(&self.stream, self.overlaps, enqueue)
    }
}

/// The instructions are added here, since PTX that has them runs on no older GPU.
fn with_dependency_control(ptx: &str) -> String {
    const WAIT: &str = "griddepcontrol.wait;";
    let ptx = ptx.replacen(".target sm_70", ".target sm_90", 1);
    let functions = ptx.split_inclusive("\n}\n").map(|function| {
        let Some(entry) = function.find(".entry ") else { return function.to_owned() };
        let (before, kernel) = function.split_at(entry);
        let wait = if kernel.contains("// wait\n") { "" } else { WAIT };
        let start = format!("\n{{\ngriddepcontrol.launch_dependents; {wait}\n");
        before.to_owned()
            + &kernel.replacen("\n{\n", &start, 1).replace("// wait\n", &format!("{WAIT}\n"))
    });
    functions.collect()
}

impl Drop for Ordinary {
    fn drop(&mut self) {
        // After an error, kernels may still be using memory that is about to go.
        let _ = self.stream.synchronize();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_waits_once_and_no_function_does() {
        let ptx =
            ".func f()\n{\nret;\n}\n.entry a()\n{\nld;\n}\n.entry b()\n{\nld;\n// wait\nst;\n}\n";
        let changed =
            with_dependency_control(ptx).replace("griddepcontrol.", "").replace(['\n', ' '], "");
        assert_eq!(
            changed,
            ".funcf(){ret;}.entrya(){launch_dependents;wait;ld;}.entryb(){launch_dependents;ld;wait;st;}"
        );
    }
}
