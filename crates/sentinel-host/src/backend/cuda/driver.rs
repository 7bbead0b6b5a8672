//! The driver's errors, contexts and streams.
//!
//! This goes through `cust::sys`, since `cust`'s own types drop `NON_BLOCKING` from a stream, replace
//! the caller's current context, and hide newer errors.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::{mem, ptr};

use cust::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUresult, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus,
};

use crate::error::{Error, Result};

unsafe extern "C" {
    fn cuCtxGetId(context: CUcontext, id: *mut u64) -> u32;
    // `cust::sys` has only the first versions of these two, which need a kernel module option.
    pub fn cuStreamWaitValue64_v2(stream: CUstream, address: u64, value: u64, flags: c_uint)
    -> u32;
    pub fn cuStreamWriteValue64_v2(
        stream: CUstream,
        address: u64,
        value: u64,
        flags: c_uint,
    ) -> u32;
    /// Declared again because a newer driver's codes are not all values of `CUresult`.
    #[allow(clashing_extern_declarations)]
    fn cuGetErrorName(code: u32, name: *mut *const std::ffi::c_char) -> u32;
}

pub const OUT_OF_MEMORY: u32 = CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
pub const NOT_READY: u32 = CUresult::CUDA_ERROR_NOT_READY as u32;
pub const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;
pub const STUB_LIBRARY: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;
pub const UNSUPPORTED_PTX: u32 = CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION as u32;
const INVALID_CONTEXT: u32 = CUresult::CUDA_ERROR_INVALID_CONTEXT as u32;
const CONTEXT_IS_DESTROYED: u32 = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED as u32;

/// What the driver wrote to `buffer`.
pub fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn error_name(code: u32) -> String {
    let mut name = ptr::null();
    // SAFETY: on success the driver points `name` at a static string.
    match unsafe { cuGetErrorName(code, &mut name) } {
        // SAFETY: as above.
        0 => unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned(),
        _ => format!("CUDA error {code}"),
    }
}

pub fn checked(call: &'static str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(Error::Driver { call, name: error_name(code) }) }
}

/// Calls a driver function and turns its code into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::cuda::driver::checked(stringify!($function), cust::sys::$function($($argument),*) as u32)
    };
}
pub(crate) use call;

pub fn attribute(device: u32, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is a valid place for the result.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device as c_int)) }?;
    Ok(value as u32)
}

pub fn select(device: u32) -> Result<()> {
    // SAFETY: takes no pointers.
    unsafe { call!(cuInit(0)) }?;
    let context = mem::ManuallyDrop::new(Context::retain(device)?);
    // SAFETY: the context is never released.
    unsafe { call!(cuCtxSetCurrent(context.handle)) }
}

pub fn synchronize(device: u32) -> Result<()> {
    let context = Context::retain(device)?;
    let _entered = context.enter()?;
    // SAFETY: takes no pointers.
    unsafe { call!(cuCtxSynchronize()) }
}

/// A share of a device's primary context, the one that the CUDA runtime and PyTorch use.
pub struct Context {
    pub device: CUdevice,
    handle: CUcontext,
    /// A reset keeps the handle, and changes this.
    id: u64,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn retain(device: u32) -> Result<Self> {
        let (device, mut handle) = (device as c_int, ptr::null_mut());
        // SAFETY: `handle` is a valid place for the result.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        let mut context = Self { device, handle, id: 0 };
        // SAFETY: as above.
        checked("cuCtxGetId", unsafe { cuCtxGetId(handle, &mut context.id) })?;
        Ok(context)
    }

    /// Fails after a reset, which leaves every handle and address of the context dangling.
    pub fn check_reset(&self) -> Result<()> {
        let mut id = self.id;
        // SAFETY: a primary context's handle outlasts a reset.
        let code = unsafe { cuCtxGetId(self.handle, &mut id) };
        let is_gone = id != self.id || matches!(code, INVALID_CONTEXT | CONTEXT_IS_DESTROYED);
        if is_gone { Err(Error::Reset) } else { Ok(()) }
    }

    /// Makes the context current, and keeps this thread's calls from spoiling a graph capture
    /// elsewhere, until the guard is dropped.
    pub fn enter(&self) -> Result<Entered> {
        self.check_reset()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the context is retained, and the guard undoes both calls.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.handle))?;
            sys::cuThreadExchangeStreamCaptureMode(&mut mode);
        }
        Ok(Entered(mode))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: releases the share that `retain` took.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Holds the thread's earlier capture mode.
pub struct Entered(CUstreamCaptureMode);

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: undoes `enter`, on its thread.
        unsafe {
            sys::cuThreadExchangeStreamCaptureMode(&mut self.0);
            sys::cuCtxPopCurrent_v2(&mut ptr::null_mut());
        }
    }
}

/// A stream that does not synchronize with the default one.
pub struct Stream(pub CUstream);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    /// A stream of the highest priority, whose kernels get the next SM that is free.
    pub fn new(_: &Entered) -> Result<Self> {
        let (mut stream, mut highest) = (ptr::null_mut(), 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        // SAFETY: each pointer is a valid place for its result.
        unsafe {
            call!(cuCtxGetStreamPriorityRange(&mut 0, &mut highest))?;
            call!(cuStreamCreateWithPriority(&mut stream, flags, highest))?;
        }
        Ok(Self(stream))
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(cuStreamSynchronize(self.0)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live, and the driver lets its work finish.
        unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}

/// A borrowed CUDA stream of the device's primary context, that is not being captured.
#[derive(Clone, Copy)]
pub struct CudaStream<'a>(pub(super) CUstream, PhantomData<&'a ()>);

impl CudaStream<'_> {
    /// # Safety
    ///
    /// `stream` must be a `CUstream` or `cudaStream_t` that outlives the result.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.cast(), PhantomData)
    }
}

impl<'a> From<&'a cust::stream::Stream> for CudaStream<'a> {
    fn from(stream: &'a cust::stream::Stream) -> Self {
        Self(stream.as_inner(), PhantomData)
    }
}

impl CudaStream<'_> {
    /// Fails while the stream is being captured, when its work goes into a graph and does not run.
    pub(super) fn check(self, _: &Entered) -> Result<()> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is borrowed.
        unsafe { call!(cuStreamIsCapturing(self.0, &mut status)) }?;
        match status {
            CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE => Ok(()),
            _ => Err(Error::Invalid("the stream is being captured: end the capture first".into())),
        }
    }
}

/// Has `later` wait for the work that `earlier` has now.
///
/// # Safety
///
/// Both must be live streams of the entered context.
pub unsafe fn order(_: &Entered, earlier: CUstream, later: CUstream) -> Result<()> {
    let mut event = ptr::null_mut();
    // SAFETY: promised by the caller. An event may be destroyed while it is waited for.
    unsafe {
        call!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint))?;
        let ordered = call!(cuEventRecord(event, earlier))
            .and_then(|()| call!(cuStreamWaitEvent(later, event, 0)));
        sys::cuEventDestroy_v2(event);
        ordered
    }
}
