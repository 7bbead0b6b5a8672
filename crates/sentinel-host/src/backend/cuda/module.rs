//! Loading a table's kernel on a GPU.

use std::ffi::{CString, c_int, c_void};
use std::ptr;

use cust::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUfunction, CUfunction_attribute, CUjit_option, CUlimit,
    CUmodule,
};
use sentinel_kernel::internal::BLOCK_BYTES;
use sentinel_kernel::wire::{REPEATER, SERVICE_THREADS};
use sentinel_ptx::{Fit, Prepared};

use super::driver::{Entered, Stream, UNSUPPORTED_PTX, call, checked, error_name, text};
use crate::backend::device::{DeviceInfo, Resources, Shape};
use crate::error::{Error, Result};

/// The kernel that writes by how much the GPU's clock advances while it runs.
const CLOCK_CHECK: &str = "sentinel_clock_check";
const _: () = assert!(SERVICE_THREADS == sentinel_ptx::SERVICE_THREADS);

/// The shared memory of a block with this much scratch memory.
pub fn shared_bytes(scratch_bytes: usize) -> usize {
    BLOCK_BYTES + scratch_bytes
}

/// A table's kernels, compiled for one block size.
pub struct Module {
    module: CUmodule,
    pub dispatcher: Entry,
    /// Decides whether a launch with a goal runs again.
    pub repeater: Entry,
    pub clock_check: Entry,
    pub resources: Resources,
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

    /// Enqueues a launch with these arguments.
    ///
    /// # Safety
    ///
    /// They must be what the function asks for.
    pub unsafe fn launch<const N: usize>(self, arguments: [u64; N], stream: &Stream) -> Result<()> {
        let Self { function, blocks, threads, shared_bytes } = self;
        // SAFETY: promised by the caller, and the driver copies the arguments.
        self.with_parameters(arguments, |parameters| unsafe {
            let (arguments, extra) = (parameters.kernelParams, parameters.extra);
            call!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                stream.0,
                arguments,
                extra
            ))
        })
    }
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(
        _: &Entered,
        ptx: &str,
        entry: &str,
        shape: Shape,
        info: &DeviceInfo,
    ) -> Result<Self> {
        let (threads, shared_bytes) =
            (SERVICE_THREADS + shape.lanes, shared_bytes(shape.scratch_bytes) as u32);
        let Shape { lanes, stack_bytes, strict_ordering, .. } = shape;
        let machine =
            Fit::usual(info.compute_capability.unwrap_or(0), cfg!(target_arch = "x86_64"));
        let prepared =
            Prepared::new(ptx, entry, Fit { lanes, stack_bytes, strict_ordering, ..machine });
        let [entry, repeater, clock_check] =
            [entry, REPEATER, CLOCK_CHECK].map(|text| CString::new(text).unwrap_or_default());
        let from_build = prepared.cubin(ptx).and_then(|cubin| load_machine_code(&cubin));
        let module = match from_build {
            Some(module) => module,
            None => compile(&prepared, info)?,
        };
        let function = ptr::null_mut();
        let one_thread = Entry { function, blocks: 1, threads: 1, shared_bytes: 0 };
        let mut loaded = Self {
            module,
            dispatcher: Entry { function, blocks: shape.blocks, threads, shared_bytes },
            repeater: one_thread,
            clock_check: one_thread,
            resources: Resources {
                registers: 0,
                register_limit: prepared.registers,
                local_bytes: 0,
                precompiled: from_build.is_some(),
            },
        };
        let size = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is loaded, and each name ends in a zero.
        unsafe {
            call!(cuModuleGetFunction(&mut loaded.dispatcher.function, module, entry.as_ptr()))?;
            call!(cuModuleGetFunction(&mut loaded.repeater.function, module, repeater.as_ptr()))?;
            call!(cuModuleGetFunction(
                &mut loaded.clock_check.function,
                module,
                clock_check.as_ptr()
            ))?;
            call!(cuFuncSetAttribute(loaded.dispatcher.function, size, shared_bytes as c_int))?;
        }
        loaded.resources.registers =
            loaded.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        loaded.resources.local_bytes =
            loaded.attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as usize;
        if let Some(bytes) = prepared.stack_bytes {
            loaded.reserve_stack(bytes)?;
        }
        Ok(loaded)
    }

    fn attribute(&self, attribute: CUfunction_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the function is loaded, and `value` is a valid place for the result.
        unsafe { call!(cuFuncGetAttribute(&mut value, attribute, self.dispatcher.function)) }?;
        Ok(value as u32)
    }

    /// Makes room for `bytes` of calls that the driver cannot bound. The limit is the whole context's.
    fn reserve_stack(&self, bytes: usize) -> Result<()> {
        let mut stack = 0;
        // SAFETY: `stack` is a valid place for the result.
        unsafe {
            call!(cuCtxGetLimit(&mut stack, CUlimit::CU_LIMIT_STACK_SIZE))?;
            let needed = self.resources.local_bytes + bytes;
            if stack < needed {
                call!(cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, needed)).map_err(|_| {
                    Error::Unsupported(format!(
                        "the GPU has no room for a stack of {needed} bytes on each of its threads: free memory, or lower `Config::stack_bytes`"
                    ))
                })?;
            }
        }
        Ok(())
    }
}

/// A driver that is older than the build's `ptxas` may refuse it.
fn load_machine_code(cubin: &[u8]) -> Option<CUmodule> {
    let (mut module, none) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the image is whole, as `ptxas` wrote it, and there are no options.
    unsafe { call!(cuModuleLoadDataEx(&mut module, cubin.as_ptr().cast(), 0, none, none.cast())) }
        .ok()?;
    Some(module)
}

/// Has the driver compile a kernel, or take it from its cache.
fn compile(prepared: &Prepared, info: &DeviceInfo) -> Result<CUmodule> {
    let (ptx, registers) =
        (CString::new(prepared.ptx.as_str()).unwrap_or_default(), prepared.registers);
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
    Ok(module)
}

impl Drop for Module {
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
        assert!(shared_bytes(crate::Config::default().scratch_bytes) <= TURING_BYTES);
    }
}
