//! The one bus of a process that uses the C interface.
//!
//! Submitting takes no lock: C promises that one thread at a time does it. Waits and questions may
//! come from any thread at any time, even during a shutdown.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use sentinel_host::Error;

use crate::arguments::{Arguments, Commands};
use crate::status::{Status, code, fail, guard, to_c};
use crate::submitter::{Request, Submitter};
use crate::watch::Watch;
use crate::{SC_ERR_ALREADY_RUNNING, SC_ERR_NOT_INITIALIZED, SC_FLAG_FENCE_SIGNAL, SC_OK, ScStats};

/// The state behind the C functions, each of which is a method here, with the same contract.
pub struct Interface<C: Commands> {
    submitter: UnsafeCell<Option<Submitter<C>>>,
    watch: RwLock<Option<Arc<Watch>>>,
}

// SAFETY: only the unsafe methods reach the submitter, their calls never overlap, and it is `Send`.
unsafe impl<C: Commands> Sync for Interface<C> where Submitter<C>: Send {}

#[cold]
fn no_bus() -> c_int {
    fail(SC_ERR_NOT_INITIALIZED, "there is no bus: call sc_init first")
}

#[allow(missing_docs, clippy::missing_safety_doc, clippy::new_without_default)]
impl<C: Commands> Interface<C> {
    pub const fn new() -> Self {
        Self { submitter: UnsafeCell::new(None), watch: RwLock::new(None) }
    }

    /// # Safety
    ///
    /// No other call of this may be in progress.
    #[inline(always)]
    unsafe fn alone(&self, f: impl FnOnce(&mut Option<Submitter<C>>) -> Status<c_int>) -> c_int {
        // SAFETY: promised by the caller.
        to_c(|| f(unsafe { &mut *self.submitter.get() }))
    }

    fn publish(&self, watch: Option<Arc<Watch>>) {
        *self.watch.write().unwrap_or_else(PoisonError::into_inner) = watch;
    }

    /// What `f` says of the bus, or the default if there is none.
    fn ask<R: Default>(&self, f: impl FnOnce(&Arc<Watch>) -> R) -> R {
        guard(R::default(), || {
            let watch = self.watch.read().unwrap_or_else(PoisonError::into_inner);
            watch.as_ref().map(f).unwrap_or_default()
        })
    }

    pub unsafe fn init(&self, device: c_int, capacity: u32, pin_core: c_int) -> c_int {
        let init = |place: &mut Option<Submitter<C>>| {
            if place.is_some() {
                return Err(fail(
                    SC_ERR_ALREADY_RUNNING,
                    "there already is a bus: call sc_shutdown first",
                ));
            }
            let submitter = place.insert(Submitter::open(device, capacity, pin_core)?);
            self.publish(Some(Arc::clone(&submitter.watch)));
            Ok(SC_OK)
        };
        // SAFETY: promised by the caller.
        unsafe { self.alone(init) }
    }

    pub unsafe fn launch(&self, user_data: u64) -> c_int {
        // SAFETY: promised by the caller.
        unsafe {
            self.alone(|place| place.as_mut().ok_or_else(no_bus)?.launch(user_data).map(|()| SC_OK))
        }
    }

    #[inline(always)]
    pub unsafe fn submit(
        &self,
        opcode: u8,
        flags: u8,
        [a0, a1, a2, a3]: [u64; 4],
        fence: u32,
    ) -> c_int {
        let request = Request {
            opcode,
            arguments: Arguments { a0, a1, a2, a3 },
            fence: (flags & SC_FLAG_FENCE_SIGNAL != 0).then_some(fence),
        };
        // SAFETY: promised by the caller.
        unsafe {
            self.alone(|place| place.as_mut().ok_or_else(no_bus)?.submit(request).map(c_int::from))
        }
    }

    pub unsafe fn shutdown(&self) -> c_int {
        let shutdown = |place: &mut Option<Submitter<C>>| {
            // In a child, a thread that is gone may hold the watch's lock.
            if let Some(Err(error @ Error::Forked)) = place.as_ref().map(|bus| bus.watch.check()) {
                return Err(code(error));
            }
            let closed = place.take().ok_or_else(no_bus).and_then(Submitter::close);
            self.publish(None);
            closed.map(|()| SC_OK)
        };
        // SAFETY: promised by the caller.
        unsafe { self.alone(shutdown) }
    }

    pub fn wait_fence(&self, fence: u32, expected: u64, timeout_ns: u64) -> c_int {
        let timeout =
            if timeout_ns == 0 { Duration::MAX } else { Duration::from_nanos(timeout_ns) };
        to_c(|| {
            // A share of its own, so that a shutdown need not wait for the lock.
            let watch = self.ask(|watch| Some(Arc::clone(watch))).ok_or_else(no_bus)?;
            watch.wait_fence(fence, expected, timeout).map(|()| SC_OK)
        })
    }

    pub fn fence_value(&self, fence: u32) -> u64 {
        self.ask(|watch| watch.fence_value(fence))
    }

    pub fn pending(&self) -> u32 {
        self.ask(|watch| watch.pending())
    }

    pub fn is_running(&self) -> bool {
        self.ask(|watch| watch.is_running())
    }

    pub fn stats(&self) -> ScStats {
        self.ask(|watch| watch.stats())
    }
}
