//! Finding a GPU.

use std::ffi::c_int;
use std::sync::LazyLock;

use cust::sys::{self, CUdevice_attribute};

use super::driver::{self, NO_DEVICE, STUB_LIBRARY, call, error_name, text};
use super::forwarders;
use super::module::shared_bytes;
use crate::backend::device::{Backend, DeviceInfo};
use crate::error::{Error, Result};
use crate::os::Process;

/// The oldest driver that takes PTX 8.4, which has 16-byte atomic loads at system scope.
const OLDEST_DRIVER: (u32, u32) = (12, 4);
/// Volta, where the lanes of a warp are first scheduled apart.
const OLDEST_GPU: u32 = 70;

pub fn describe(device: u32) -> Result<DeviceInfo> {
    static STARTER: LazyLock<Process> = LazyLock::new(Process::current);
    if let Some(error) = forwarders::load_error() {
        return Err(Error::NoDriver(error.into()));
    }
    STARTER.check()?;
    // SAFETY: takes no pointers.
    match unsafe { sys::cuInit(0) } as u32 {
        0 => {}
        NO_DEVICE => return Err(Error::NoSuchDevice { device, count: 0 }),
        STUB_LIBRARY => return Err(Error::NoDriver("only its stub library is installed".into())),
        code => return Err(Error::NoDriver(error_name(code))),
    }
    let (mut version, mut count, mut name) = (0, 0, [0u8; 256]);
    // SAFETY: each pointer is a valid place for its result.
    unsafe { call!(cuDriverGetVersion(&mut version)).and(call!(cuDeviceGetCount(&mut count))) }?;
    let (major, minor) = (version as u32 / 1000, version as u32 % 1000 / 10);
    if (major, minor) < OLDEST_DRIVER {
        return Err(Error::DriverTooOld { major, minor });
    }
    if device >= count as u32 {
        return Err(Error::NoSuchDevice { device, count: count as u32 });
    }
    // SAFETY: the length is the buffer's.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device as c_int))
    }?;
    let name = text(&name);
    let attribute = |attribute| driver::attribute(device, attribute);
    use CUdevice_attribute::*;
    let capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    if capability < OLDEST_GPU {
        return Err(Error::Unsupported(format!(
            "{name} is sm_{capability}: use a GPU of sm_{OLDEST_GPU} (Volta) or later"
        )));
    }
    Ok(DeviceInfo {
        backend: Backend::Cuda,
        name,
        max_blocks: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_scratch_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
            as usize
            - shared_bytes(0),
        compute_capability: Some(capability),
        driver: Some((major, minor)),
        watchdog: attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
    })
}
