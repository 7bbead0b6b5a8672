//! Where lanes leave their faults for the lead, in device memory.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::panic::Location;

use super::sizes::BATCH;
use crate::arch::{DeviceWord, Message};
use crate::fault::Cause;

/// A place in a handler's source.
pub type Place = &'static Location<'static>;

/// What went wrong on one lane.
#[repr(C)]
pub struct Incident {
    pub cause: Cause,
    pub code: u32,
    pub message: Message,
    pub place: Option<Place>,
}

impl Incident {
    #[inline(always)]
    pub fn of(cause: Cause, place: Option<Place>) -> Self {
        Self { cause, code: 0, message: Message::default(), place }
    }
}

/// The first incident of each command in a batch from a queue's position on. It starts zeroed.
#[repr(C)]
pub struct FaultLog([Entry; BATCH as usize]);

#[repr(C)]
struct Entry {
    /// Not 0 once a lane has claimed the entry. Its low half is that lane's barrier, if any.
    claim: DeviceWord,
    /// The address of the place of another barrier that lanes waited at, or 0.
    other: DeviceWord,
    incident: UnsafeCell<MaybeUninit<Incident>>,
}

impl FaultLog {
    #[inline(always)]
    fn entry(&self, position: u64) -> &Entry {
        &self.0[(position % u64::from(BATCH)) as usize]
    }

    /// Records an incident of the command at `position`, unless another lane has. `barrier` is the id of
    /// the one that this lane waited at in vain, or 0.
    #[inline(always)]
    pub(crate) fn record(&self, position: u64, incident: Incident, barrier: u32) {
        let entry = self.entry(position);
        match (entry.claim.claim(1 << 32 | u64::from(barrier)), incident.place) {
            // SAFETY: only the lane that claimed the entry writes it, and the lead reads it only
            // once the command has ended.
            (0, _) => unsafe { entry.incident.get().write(MaybeUninit::new(incident)) },
            (first, Some(place)) if barrier != 0 && ![0, barrier].contains(&(first as u32)) => {
                entry.other.store(core::ptr::from_ref(place) as u64);
            }
            _ => {}
        }
    }

    /// Takes the incident of the command at `position`, which must have ended, and any second barrier.
    #[inline(always)]
    pub(crate) fn take(&self, position: u64) -> Option<(Incident, Option<Place>)> {
        let entry = Some(self.entry(position)).filter(|entry| entry.claim.acquire() != 0)?;
        // SAFETY: the lane that claimed the entry filled it before its command ended, and `other`
        // holds null or a `Place`.
        let taken = unsafe {
            let other = entry.other.load() as *const Location<'static>;
            (entry.incident.get().read().assume_init(), other.as_ref())
        };
        entry.other.store(0);
        entry.claim.release(0);
        Some(taken)
    }
}
