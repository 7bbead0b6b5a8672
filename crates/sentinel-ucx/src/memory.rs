//! Registered memory, and the pieces of it that transfers own.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::{ptr, slice};

use crate::library::{check, ucp};
use crate::{Context, Result, sys};

/// Where a [`Region`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryType {
    /// Host memory, pinned or not.
    Host,
    /// Memory of a CUDA device.
    Cuda,
}

/// Sole ownership of some bytes of a [`Region`].
///
/// # Safety
/// For as long as the value exists, moved or not, `span` must return the same addresses, and
/// nothing may read or write them except through the value.
pub unsafe trait Piece {
    /// The addresses of the bytes.
    fn span(&self) -> Range<usize>;
}

/// Memory that is registered with UCX once, for all transfers to or from it. Clones share it.
#[derive(Clone)]
pub struct Region(Arc<Mapping>);

struct Mapping {
    handle: sys::ucp_mem_h,
    span: Range<usize>,
    memory_type: sys::ucs_memory_type_t,
    context: Context,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: a memory handle belongs to the context, which any thread may use.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Region {
    /// Registers the addresses in `span`.
    ///
    /// # Safety
    /// They must be memory of that type, which stays allocated for as long as `owner` exists.
    pub unsafe fn register(
        context: &Context,
        span: Range<usize>,
        memory_type: MemoryType,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let memory_type = match memory_type {
            MemoryType::Host => sys::UCS_MEMORY_TYPE_HOST,
            MemoryType::Cuda => sys::UCS_MEMORY_TYPE_CUDA,
        };
        let params = sys::ucp_mem_map_params_t {
            field_mask: (sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE)
                .into(),
            address: span.start as *mut _,
            length: span.len(),
            memory_type,
            ..Default::default()
        };
        let mut handle = ptr::null_mut();
        // SAFETY: the caller vouches for the memory, and `owner` outlives the mapping.
        let status = unsafe { ucp().ucp_mem_map(context.raw(), &params, &mut handle) };
        let action = match memory_type {
            sys::UCS_MEMORY_TYPE_HOST => "registering host memory with UCX",
            _ => "registering device memory, which needs a UCX built with CUDA",
        };
        check(action, status)?;
        let (context, _owner) = (context.clone(), Box::new(owner));
        Ok(Self(Arc::new(Mapping { handle, span, memory_type, context, _owner })))
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn contains(&self, span: &Range<usize>) -> bool {
        self.0.span.start <= span.start && span.end <= self.0.span.end
    }

    /// Names this registration in a request, so that UCX need not look the memory up.
    pub(crate) fn describe(&self, params: &mut sys::ucp_request_param_t) {
        params.op_attr_mask |= sys::UCP_OP_ATTR_FIELD_MEMH | sys::UCP_OP_ATTR_FIELD_MEMORY_TYPE;
        params.memh = self.0.handle;
        params.memory_type = self.0.memory_type;
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every connection holds its `Region`, so no transfer is left.
        unsafe { ucp().ucp_mem_unmap(self.context.raw(), self.handle) };
    }
}

/// A piece of ordinary host memory, which reads and writes as a byte slice.
pub struct Block {
    /// Atomic only for its interior mutability: the blocks of an allocation never overlap.
    allocation: Arc<[AtomicU8]>,
    offset: usize,
    length: usize,
}

impl Block {
    /// Allocates and registers `count` adjacent blocks of `length` zero bytes, from the start of
    /// a page.
    pub fn allocate(context: &Context, count: usize, length: usize) -> Result<(Region, Vec<Self>)> {
        const PAGE: usize = 4096;
        let bytes = count.saturating_mul(length);
        let allocation: Arc<[_]> = (0..bytes.saturating_add(PAGE)).map(|_| 0.into()).collect();
        let start = (allocation.as_ptr() as usize).next_multiple_of(PAGE);
        let padding = start - allocation.as_ptr() as usize;
        let blocks = (0..count)
            .map(|i| Self { allocation: allocation.clone(), offset: padding + i * length, length })
            .collect();
        // SAFETY: the span lies in the allocation.
        let region = unsafe {
            Region::register(context, start..start + bytes, MemoryType::Host, allocation)
        };
        Ok((region?, blocks))
    }

    fn start(&self) -> *mut u8 {
        self.allocation[self.offset..].as_ptr().cast_mut().cast()
    }
}

// SAFETY: the bytes are on the heap, and no other block covers them.
unsafe impl Piece for Block {
    fn span(&self) -> Range<usize> {
        self.start() as usize..self.start() as usize + self.length
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: this block alone covers the bytes, and a transfer would own the block.
        unsafe { slice::from_raw_parts(self.start(), self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.start(), self.length) }
    }
}
