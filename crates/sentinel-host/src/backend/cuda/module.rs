//! Finding a GPU, and loading a table's kernel on it.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr;

use cust::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUdevice_attribute, CUfunction, CUfunction_attribute,
    CUjit_option, CUlimit, CUmodule,
};
use sentinel_kernel::internal::SHARED_OFFSET;
use sentinel_kernel::wire::{BLOCK_BYTES, REPEATER, SERVICE_THREADS};

use super::driver::{Entered, NO_DEVICE, STUB_LIBRARY, UNSUPPORTED_PTX, call, checked, error_name};
use super::entries;
use crate::{Backend, Config, DeviceInfo, Error, Result};

/// The oldest driver that takes PTX 8.4, which has 16-byte atomic loads at system scope.
const OLDEST_DRIVER: (u32, u32) = (12, 4);
/// Volta, where the lanes of a warp are first scheduled apart.
const OLDEST_GPU: u32 = 70;
/// The stack that each thread gets for calls through pointers.
const INDIRECT_CALL_BYTES: usize = 2048;
/// The registers of one SM.
const REGISTERS: u32 = 65_536;

pub fn describe(device: u32) -> Result<DeviceInfo> {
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
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: `value` is a valid place for the result.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device as c_int)) }
            .map(|()| value as u32)
    };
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

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

/// The shared memory of a block with this much scratch memory.
fn shared_bytes(scratch_bytes: usize) -> usize {
    SHARED_OFFSET + BLOCK_BYTES + scratch_bytes
}

/// A table's kernel, compiled for one block size.
pub struct Kernel {
    module: CUmodule,
    pub dispatcher: Entry,
    /// Decides whether a launch with a goal runs again.
    pub repeater: Entry,
}

/// A function, and the shape of its launches.
#[derive(Clone, Copy)]
pub struct Entry {
    function: CUfunction,
    blocks: u32,
    threads: u32,
    shared_bytes: u32,
}

impl Entry {
    /// Gives `f` the description of a launch with these arguments.
    pub fn with_parameters<R, const N: usize>(
        self,
        mut arguments: [u64; N],
        f: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> R,
    ) -> R {
        let mut pointers = arguments.each_mut().map(|argument| ptr::from_mut(argument).cast());
        f(&CUDA_KERNEL_NODE_PARAMS {
            func: self.function,
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            kernelParams: pointers.as_mut_ptr(),
            extra: ptr::null_mut(),
        })
    }
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    pub fn load(
        _: &Entered,
        ptx: &str,
        entry: &str,
        config: &Config,
        info: &DeviceInfo,
    ) -> Result<Self> {
        let (threads, shared_bytes) =
            (SERVICE_THREADS + config.lanes, shared_bytes(config.scratch_bytes) as u32);
        let ptx = entries::keep_only(ptx, &[entry, REPEATER]);
        let calls_indirectly = ptx.contains(".callprototype");
        let [ptx, entry, repeater] =
            [&ptx, entry, REPEATER].map(|text| CString::new(text).unwrap_or_default());
        // An SM deals its registers to four warp schedulers, in groups of 8 for each thread.
        let registers = (REGISTERS / threads.next_multiple_of(128) / 8 * 8).min(255);
        let mut log = [0u8; 4096];
        let mut options = [
            CUjit_option::CU_JIT_MAX_REGISTERS,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values =
            [registers as usize as *mut c_void, log.as_mut_ptr().cast(), log.len() as *mut c_void];
        let mut module = ptr::null_mut();
        // SAFETY: the text ends in a zero, and each option has its value.
        let code = unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                ptx.as_ptr().cast(),
                3,
                options.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        match (code as u32, info.driver) {
            (0, _) => {}
            (UNSUPPORTED_PTX, Some((major, minor))) => {
                return Err(Error::DriverTooOld { major, minor });
            }
            // With no word from the compiler, the trouble is the context's, as after a GPU fault.
            (code, _) if log[0] == 0 => checked("cuModuleLoadDataEx", code)?,
            (code, _) => {
                let (name, error, log) = (&info.name, error_name(code), text(&log));
                return Err(Error::Unsupported(format!(
                    "the handlers' PTX does not load on {name} ({error}): check its SM target. {log}"
                )));
            }
        }
        let function = ptr::null_mut();
        let mut kernel = Self {
            module,
            dispatcher: Entry { function, blocks: config.blocks, threads, shared_bytes },
            repeater: Entry { function, blocks: 1, threads: 1, shared_bytes: 0 },
        };
        let size = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and each name ends in a zero.
        unsafe {
            call!(cuModuleGetFunction(&mut kernel.dispatcher.function, module, entry.as_ptr()))?;
            call!(cuModuleGetFunction(&mut kernel.repeater.function, module, repeater.as_ptr()))?;
            call!(cuFuncSetAttribute(kernel.dispatcher.function, size, shared_bytes as c_int))?;
        }
        if calls_indirectly {
            kernel.reserve_stack()?;
        }
        Ok(kernel)
    }

    /// Makes room for calls through pointers, such as formatting makes. The driver cannot see their
    /// frames, and its default stack may hold little more than the kernel's own.
    fn reserve_stack(&self) -> Result<()> {
        let (mut frame, mut stack) = (0, 0);
        let local = CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
        // SAFETY: the function is loaded, and each pointer is a valid place for its result.
        unsafe {
            call!(cuFuncGetAttribute(&mut frame, local, self.dispatcher.function))?;
            call!(cuCtxGetLimit(&mut stack, CUlimit::CU_LIMIT_STACK_SIZE))?;
            let needed = frame as usize + INDIRECT_CALL_BYTES;
            if stack < needed {
                call!(cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, needed))?;
            }
        }
        Ok(())
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the module is loaded, and its owner has waited for its launches.
        unsafe { sys::cuModuleUnload(self.module) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_block_fits_the_smallest_gpu() {
        const TURING_BYTES: usize = 64 << 10;
        assert!(shared_bytes(Config::default().scratch_bytes) <= TURING_BYTES);
    }
}
