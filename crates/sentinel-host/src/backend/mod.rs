//! The two devices that a bus can run on.

mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod device;

use std::str::FromStr;

use sentinel_kernel::Table;

pub use device::{Backend, Device, DeviceInfo, Mapped, Resources, Shape};

use crate::error::{Error, Result};

/// Stands in for the GPU backend in a build without it.
#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{DeviceInfo, Error, Result};

    pub fn describe(_: u32) -> Result<DeviceInfo> {
        Err(Error::Unsupported(
            "this program was built without the `cuda` feature: build it with that, or choose the CPU backend".into(),
        ))
    }

    pub fn select(device: u32) -> Result<()> {
        describe(device).map(drop)
    }

    pub use {select as prepare_to_map, select as synchronize};
}

impl Backend {
    /// The GPU if one works, else the CPU. A bus never makes this choice by itself.
    pub fn detect() -> Self {
        if Self::Cuda.describe(0).is_ok() { Self::Cuda } else { Self::Cpu }
    }

    /// Describes a device, or says why it cannot be used.
    pub fn describe(self, device: u32) -> Result<DeviceInfo> {
        match self {
            Self::Cpu => cpu::describe(device),
            Self::Cuda => cuda::describe(device),
        }
    }

    /// As `cudaSetDevice`: makes a GPU's primary context current on this thread, and keeps it for the
    /// life of the process. A bus does not need this, but other CUDA code on the thread may.
    pub fn select(self, device: u32) -> Result<()> {
        if self == Self::Cuda { cuda::select(device) } else { Ok(()) }
    }

    /// As `cudaDeviceSynchronize`. A bus may still have commands in its rings afterwards.
    pub fn synchronize(self, device: u32) -> Result<()> {
        if self == Self::Cuda { cuda::synchronize(device) } else { Ok(()) }
    }

    /// Fails if this backend would misread the table's commands. It needs no device.
    #[cfg_attr(not(feature = "cuda"), expect(clippy::extra_unused_type_parameters))]
    pub(crate) fn check_table<T: Table>(self) -> Result<()> {
        #[cfg(feature = "cuda")]
        if self == Self::Cuda {
            return cuda::check_table::<T>();
        }
        Ok(())
    }

    /// Does the slow part of a described device's first [`Device::map`], which reports any failure.
    pub(crate) fn prepare_to_map(self, device: u32) {
        if self == Self::Cuda {
            let _ = cuda::prepare_to_map(device);
        }
    }

    /// Opens a device that has been described, with table `T` loaded.
    pub(crate) fn open<T: Table>(self, _device: u32, shape: Shape) -> Result<Box<dyn Device>> {
        #[cfg(feature = "cuda")]
        if self == Self::Cuda {
            return Ok(Box::new(cuda::Gpu::open(T::PTX, T::ENTRY, _device, shape)?));
        }
        Ok(Box::new(cpu::Cpu::open::<T>(shape)?))
    }
}

/// Reads `cuda`, `cpu`, or `auto` for what [`detect`](Self::detect) finds.
impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.trim().to_ascii_lowercase() {
            "cuda" => Ok(Self::Cuda),
            "cpu" => Ok(Self::Cpu),
            "auto" => Ok(Self::detect()),
            _ => {
                Err(Error::Invalid(format!("there is no backend {name:?}: use cuda, cpu or auto")))
            }
        }
    }
}
