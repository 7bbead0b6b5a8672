//! `--backend` and `--device`.

use anyhow::Result;
use sentinel_host::{Backend, Config, DeviceInfo};

#[derive(clap::ValueEnum, Clone, Copy)]
enum Choice {
    Auto,
    Cuda,
    Cpu,
}

/// Where handlers run.
#[derive(clap::Args, Clone, Copy)]
#[command(about = None, long_about = None)]
pub struct BackendArgs {
    /// Where handlers run; auto takes the GPU if one works, else the CPU
    #[arg(long, value_enum, default_value_t = Choice::Auto)]
    backend: Choice,
    /// The GPU's number
    #[arg(long, default_value_t = 0, value_name = "N")]
    device: u32,
}

impl BackendArgs {
    /// A bus's default settings on the chosen device. Says on standard error which that is.
    pub fn config(self) -> Result<Config> {
        Ok(self.choose()?.0)
    }

    /// The same choice, except that `auto` means the GPU.
    pub fn without_fallback(self) -> Self {
        match self.backend {
            Choice::Auto => Self { backend: Choice::Cuda, ..self },
            _ => self,
        }
    }

    /// As [`config`](Self::config), with the device's description.
    pub fn choose(self) -> Result<(Config, DeviceInfo)> {
        let (backend, reason) = match self.backend {
            Choice::Cuda => (Backend::Cuda, String::new()),
            Choice::Cpu => (Backend::Cpu, String::new()),
            // Only the default device has a fallback.
            Choice::Auto if self.device > 0 => (Backend::Cuda, String::new()),
            Choice::Auto => match Backend::Cuda.describe(0) {
                Ok(_) => (Backend::Cuda, String::new()),
                Err(error) => (Backend::Cpu, format!(", for want of a GPU: {error}")),
            },
        };
        let info = backend.describe(self.device)?;
        log!("running on {}{reason}", info.name);
        let config = Config { backend, device: self.device, ..Config::default() };
        Ok((config, info))
    }
}
