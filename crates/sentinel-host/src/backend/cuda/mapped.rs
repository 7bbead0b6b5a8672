//! GPU memory that both the CPU and CUDA have an address for.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::{mem, ptr};

use cust::sys::{self, CUexternalMemory, CUexternalMemoryHandleType};

use super::driver::{Entered, call};
use super::vulkan::{Vulkan, VulkanMemory};
use crate::backend::device::Mapped;
use crate::error::{Error, Result};
use crate::os::direct_store;

/// The GPU's page.
const GRANULE: usize = 2 << 20;

/// Starts what a mapping needs, or says what the machine lacks. Only the first call is slow.
pub fn prepare(device: u32) -> Result<&'static Vulkan> {
    if !direct_store::is_available() {
        return Err(Error::Unsupported("the CPU has no MOVDIR64B instruction".into()));
    }
    let mut uuid = sys::CUuuid::default();
    // SAFETY: `uuid` is a valid place for the result.
    unsafe { call!(cuDeviceGetUuid_v2(&mut uuid, device as c_int)) }?;
    Vulkan::of(bytemuck::cast(uuid.bytes)).map_err(Error::Unsupported)
}

/// Dropping it gives up Vulkan's share of the memory, and [`close`](Self::close) CUDA's.
pub struct Mapping {
    import: CUexternalMemory,
    address: u64,
    memory: VulkanMemory,
}

// SAFETY: both drivers' handles may be used from any thread.
unsafe impl Send for Mapping {}

impl Mapping {
    /// At least `bytes` of zeros.
    pub fn new(entered: &Entered, device: u32, bytes: usize) -> Result<Self> {
        let size = bytes.next_multiple_of(GRANULE);
        let (memory, descriptor) = prepare(device)?.allocate(size).map_err(Error::Unsupported)?;
        let mut mapping = Self { import: ptr::null_mut(), address: 0, memory };
        let whole =
            sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC { size: size as u64, ..Default::default() };
        let mut source = sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
            type_: CUexternalMemoryHandleType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
            // SAFETY: zeros are valid for each member of the union.
            handle: unsafe { mem::zeroed() },
            size: size as u64,
            flags: 0,
            reserved: [0; 16],
        };
        source.handle.fd = descriptor.as_raw_fd();
        // SAFETY: the descriptor names `size` bytes, which are mapped and new, and an import that succeeds owns it.
        unsafe {
            call!(cuImportExternalMemory(&mut mapping.import, &source))?;
            let _ = descriptor.into_raw_fd();
            if let Err(error) =
                call!(cuExternalMemoryGetMappedBuffer(&mut mapping.address, mapping.import, &whole))
            {
                mapping.close(entered);
                return Err(error);
            }
            // The CPU does it, since a memset on the GPU would need an SM.
            mapping.memory.host.write_bytes(0, bytes);
        }
        direct_store::fence();
        Ok(mapping)
    }

    pub fn addresses(&self) -> Mapped {
        Mapped { host: self.memory.host as u64, device: self.address }
    }

    /// # Safety
    ///
    /// Nothing may use the memory again.
    pub unsafe fn close(self, _: &Entered) {
        // SAFETY: promised by the caller. The driver ignores a null address.
        unsafe {
            sys::cuMemFree_v2(self.address);
            sys::cuDestroyExternalMemory(self.import);
        }
    }
}
