use std::ops::{Deref, RangeBounds};
use std::sync::mpsc::SyncSender;

use sentinel_host::{Anywhere, SliceMut};
use sentinel_kernel::InOut;
use sentinel_pixels::Pixels;

use crate::egress::After;
use crate::egress::slot::Busy;
use crate::slots::Lease;

/// A delivered image, which dereferences to its slot.
///
/// Dropping it returns its slot and its credit, as soon as the bus commands that use it are done.
pub struct Image {
    sequence: u64,
    /// Taken only by `release`.
    slot: Option<Lease>,
    returns: SyncSender<Busy>,
}

impl Image {
    pub(super) fn new(sequence: u64, slot: Lease, returns: SyncSender<Busy>) -> Self {
        Self { sequence, slot: Some(slot), returns }
    }

    /// The number that the producer gave it.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Borrows part of the image exclusively.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, Pixels, Anywhere> {
        self.slot.as_mut().expect("only taken on release").slice_mut(range)
    }

    /// A handle through which a command reads and writes the image.
    pub fn write(&mut self) -> InOut<'_, Pixels> {
        self.slice_mut(..).write()
    }

    /// Like dropping it, but also waits for work that the bus does not know of. It does not block
    /// while the receiver exists.
    pub fn release_after(mut self, after: After) {
        self.release(Some(after));
    }

    fn release(&mut self, after: Option<After>) {
        if let Some(slot) = self.slot.take() {
            // The channel has room for every slot. If the receiver has gone, no credit is owed.
            drop(self.returns.send(Busy::new(slot, after)));
        }
    }
}

impl Deref for Image {
    type Target = Lease;

    fn deref(&self) -> &Self::Target {
        self.slot.as_ref().expect("only taken on release")
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.release(None);
    }
}
