//! A point in another library's stream, for threads that have no current context.

use std::ffi::c_uint;
use std::mem::ManuallyDrop;
use std::ptr;

use cust::sys::{self, CUevent, CUevent_flags};

use super::driver::{Context, CudaStream, NOT_READY, call, checked};
use crate::error::Result;
use crate::os::Process;

/// The end of the work that a stream had when this was recorded.
pub struct CudaEvent {
    event: CUevent,
    /// Not released in a forked child.
    context: ManuallyDrop<Context>,
    process: Process,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaEvent {}
// SAFETY: as above.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    /// Marks the present end of a stream of GPU `device`, which must not be being captured.
    pub fn record(device: u32, stream: CudaStream<'_>) -> Result<Self> {
        let context = Context::retain(device)?;
        let entered = context.enter()?;
        stream.check(&entered)?;
        let (mut event, flags) =
            (ptr::null_mut(), CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint);
        // SAFETY: `event` is a valid place for the result.
        unsafe { call!(cuEventCreate(&mut event, flags)) }?;
        let made = Self { event, context: ManuallyDrop::new(context), process: Process::current() };
        // SAFETY: the event is live, and the stream is borrowed.
        unsafe { call!(cuEventRecord(event, stream.0)) }?;
        drop(entered);
        Ok(made)
    }

    /// Whether that work has finished.
    pub fn is_done(&self) -> Result<bool> {
        self.process.check()?;
        let _entered = self.context.enter()?;
        // SAFETY: the event is live.
        match unsafe { sys::cuEventQuery(self.event) } as u32 {
            NOT_READY => Ok(false),
            code => checked("cuEventQuery", code).map(|()| true),
        }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: the event is live unless a reset took it, and neither is used again.
            unsafe {
                if self.context.check_reset().is_ok() {
                    sys::cuEventDestroy_v2(self.event);
                }
                ManuallyDrop::drop(&mut self.context);
            }
        }
    }
}
