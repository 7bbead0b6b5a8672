//! Pinning host memory.
//!
//! A device reset unmaps what `cuMemHostAlloc` gave, under the bus's threads and its user's slices. So
//! the bus maps memory itself and registers it, and a reset only unpins that.

use std::ptr;

use cust::sys::{self, CUdevice_attribute};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use super::driver::{self, Context, Entered, OUT_OF_MEMORY, call, checked};
use crate::error::{Error, Result};
use crate::memory::Memory;

const ALLOCATE_FLAGS: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
const REGISTER_FLAGS: u32 = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;

/// Where a bus's pinned memory comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Pinning {
    Registered,
    /// For a GPU that would see registered memory at another address than the host does.
    Allocated,
}

impl Pinning {
    pub fn of(device: u32) -> Result<Self> {
        let alike = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM;
        Ok(if driver::attribute(device, alike)? != 0 { Self::Registered } else { Self::Allocated })
    }

    pub fn allocate(self, _: &Entered, bytes: usize) -> Result<u64> {
        let (mut start, exhausted) =
            (ptr::null_mut(), Error::OutOfMemory { memory: Memory::Pinned, bytes });
        // SAFETY: a new mapping, wherever there is room, which is given up again unless it is pinned.
        let code = unsafe {
            if self == Self::Allocated {
                sys::cuMemHostAlloc(&mut start, bytes, ALLOCATE_FLAGS) as u32
            } else {
                // Shared, so that a fork cannot move the parent to a copy of a page that the GPU uses.
                let access = ProtFlags::READ | ProtFlags::WRITE;
                start = mmap_anonymous(start, bytes, access, MapFlags::SHARED)
                    .map_err(|_| exhausted.clone())?;
                let code = sys::cuMemHostRegister_v2(start, bytes, REGISTER_FLAGS) as u32;
                if code != 0 {
                    let _ = munmap(start, bytes);
                }
                code
            }
        };
        match code {
            OUT_OF_MEMORY => Err(exhausted),
            code => checked("pinning memory", code).map(|()| start as u64),
        }
    }

    /// # Safety
    ///
    /// `allocate` must have given this memory in this context, and nothing may use it again.
    pub unsafe fn free(self, context: &Context, address: u64, bytes: usize) {
        let start = address as *mut _;
        // SAFETY: promised by the caller.
        unsafe {
            let unpinned = context.enter().and_then(|_entered| match self {
                Self::Allocated => call!(cuMemFreeHost(start)),
                Self::Registered => call!(cuMemHostUnregister(start)),
            });
            if self == Self::Registered && matches!(unpinned, Ok(()) | Err(Error::Reset)) {
                let _ = munmap(start, bytes);
            }
        }
    }
}

/// Pins memory of any origin, and gives its address on the device.
///
/// # Safety
///
/// It must stay mapped until it is unregistered.
pub unsafe fn register(_: &Entered, start: *mut u8, bytes: usize) -> Result<u64> {
    let mut address = 0;
    // SAFETY: promised by the caller.
    unsafe {
        call!(cuMemHostRegister_v2(start.cast(), bytes, REGISTER_FLAGS))?;
        call!(cuMemHostGetDevicePointer_v2(&mut address, start.cast(), 0))?;
    }
    Ok(address)
}
