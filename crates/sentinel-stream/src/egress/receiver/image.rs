use std::fmt::Display;
use std::ops::{Deref, RangeBounds};
use std::sync::{Arc, Mutex};

use sentinel_host::{Anywhere, SliceMut};
use sentinel_kernel::InOut;
use sentinel_pixels::Pixels;

use crate::egress::After;
use crate::egress::slot::Busy;
use crate::slots::Lease;
use crate::{Record, Recorded};

/// What a consumer tells the receiver's thread.
pub(super) enum Return {
    /// It is done with the image in this slot.
    Kept(Busy),
    /// It could not keep an image, for this reason.
    Failed(String),
}

/// The way back, with room for every slot. The lock is the consumers' alone, and costs the
/// receiver's thread nothing.
#[derive(Clone)]
pub(super) struct Returns(Arc<Mutex<rtrb::Producer<Return>>>);

impl Returns {
    pub fn new(slots: usize) -> (Self, rtrb::Consumer<Return>) {
        let (returns, returned) = rtrb::RingBuffer::new(slots);
        (Self(Arc::new(Mutex::new(returns))), returned)
    }

    fn send(&self, message: Return) {
        let mut returns = self.0.lock().unwrap();
        // If the receiver has gone, no credit is owed.
        if !returns.is_abandoned() {
            drop(returns.push(message));
        }
    }
}

/// An image that has arrived, which dereferences to its slot.
///
/// Dropping it tells the producer that it is delivered, and returns its slot and its credit, as
/// soon as the bus commands that use it are done. If it could not be kept, call
/// [`fail`](Self::fail) instead.
pub struct Image {
    record: Record,
    /// Taken only by `release`.
    slot: Option<Lease>,
    returns: Returns,
}

impl Image {
    pub(super) fn new(record: Record, slot: Lease, returns: Returns) -> Self {
        Self { record, slot: Some(slot), returns }
    }

    /// The number that the producer gave it.
    pub fn sequence(&self) -> u64 {
        self.record.sequence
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

    /// Gives up the image and with it the stream. The producer hears of `cause`, and counts every
    /// image that has not been dropped by now as unknown.
    pub fn fail(mut self, cause: impl Display) {
        self.give_up(cause.to_string());
    }

    fn give_up(&mut self, cause: String) {
        if self.slot.take().is_some() {
            self.returns.send(Return::Failed(cause));
        }
    }

    fn release(&mut self, after: Option<After>) {
        if let Some(slot) = self.slot.take() {
            self.returns.send(Return::Kept(Busy::new(slot, after)));
        }
    }
}

/// Its run also rises when the producer has restarted. Before protocol 1.2 the source's number is
/// the sequence number, and there are no times.
impl Recorded for Image {
    fn record(&self) -> Record {
        self.record.clone()
    }

    fn slot(&self) -> &Lease {
        self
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
        match std::thread::panicking() {
            true => self.give_up("its consumer panicked".into()),
            false => self.release(None),
        }
    }
}
