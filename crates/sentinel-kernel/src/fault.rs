//! How a lane says that its command failed.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::panic::Location;

use crate::dispatch::BUFFERED;
use crate::wire::{Cause, DeviceWord};

/// A handler's error. The host reports it with the handler's name, the command, and the file and
/// line where it was made.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub(crate) cause: Cause,
    pub(crate) code: u32,
    pub(crate) message: &'static str,
    pub(crate) location: Option<&'static Location<'static>>,
}

impl Fault {
    /// A fault that tells the host `message`, or its last 256 bytes.
    #[track_caller]
    #[inline(always)]
    pub const fn new(message: &'static str) -> Self {
        Self { message, ..Self::of(Cause::Returned, Some(Location::caller())) }
    }

    /// Adds a number for the host, such as the index of a bad element.
    #[inline(always)]
    pub const fn with_code(self, code: u32) -> Self {
        Self { code, ..self }
    }

    /// Gives a fault with `message` unless `condition` holds.
    #[track_caller]
    #[inline(always)]
    pub const fn unless(condition: bool, message: &'static str) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(Self::new(message)) }
    }

    #[inline(always)]
    pub(crate) const fn of(cause: Cause, location: Option<&'static Location<'static>>) -> Self {
        Self { cause, code: 0, message: "", location }
    }
}

/// The first fault of each command in one block's buffers, in device memory.
#[repr(C)]
pub struct Faults([FaultSlot; BUFFERED as usize]);

#[repr(C)]
struct FaultSlot {
    claimed: DeviceWord,
    fault: UnsafeCell<MaybeUninit<Fault>>,
}

impl Faults {
    /// Records a fault of the command at `at`, unless another lane has.
    pub(crate) fn record(&self, at: u32, fault: Fault) {
        if let Some(slot) = self.0.get(at as usize)
            && slot.claimed.raise(1) == 0
        {
            // SAFETY: only the lane that claimed the slot writes it, and the lead reads it only
            // once the command has ended.
            unsafe { slot.fault.get().write(MaybeUninit::new(fault)) };
        }
    }

    /// Takes the fault of the command at `at`, which must have ended.
    pub(crate) fn take(&self, at: u32) -> Option<Fault> {
        let slot = self.0.get(at as usize).filter(|slot| slot.claimed.acquire() != 0)?;
        // SAFETY: the lane that claimed the slot filled it before its command ended.
        let fault = unsafe { slot.fault.get().read().assume_init() };
        slot.claimed.release(0);
        Some(fault)
    }
}
