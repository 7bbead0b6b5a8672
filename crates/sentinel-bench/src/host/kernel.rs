//! Launching one ordinary kernel.
#![allow(unsafe_code)]

use std::ptr;

use anyhow::{Result, ensure};
use sentinel_host::cust::function::{Function, GridSize};
use sentinel_host::cust::stream::Stream;
use sentinel_host::cust::sys;

/// A kernel's argument.
pub trait Number {}

impl Number for u32 {}
impl Number for u64 {}
impl Number for usize {}
impl Number for f32 {}

/// A kernel, and the stream that it is launched on.
pub struct Kernel<'a> {
    function: Function<'a>,
    stream: &'a Stream,
    shared_bytes: u32,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(function: Function<'a>, stream: &'a Stream) -> Self {
        Self { function, stream, shared_bytes: 0 }
    }

    /// Gives each block this much shared memory.
    pub fn with_shared_memory(self, shared_bytes: u32) -> Result<Self> {
        let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded.
        let code =
            unsafe { sys::cuFuncSetAttribute(self.function.to_raw(), most, shared_bytes as i32) };
        ensure!(code == sys::CUresult::CUDA_SUCCESS, "cannot take the shared memory: {code:?}");
        Ok(Self { shared_bytes, ..self })
    }

    /// Enqueues a launch.
    ///
    /// # Safety
    ///
    /// The shape and the arguments must be what the kernel asks for, until it has ended.
    #[inline]
    pub unsafe fn launch<const N: usize>(
        &self,
        blocks: impl Into<GridSize>,
        threads: u32,
        arguments: [&dyn Number; N],
    ) -> Result<()> {
        let Self { function, stream, shared_bytes } = self;
        let arguments = arguments.map(|argument| ptr::from_ref(argument).cast_mut().cast());
        // SAFETY: promised by the caller, and the driver only copies the arguments.
        Ok(unsafe { stream.launch(function, blocks, threads, *shared_bytes, &arguments) }?)
    }
}
