//! Which fragment goes where, and which images are complete.
//!
//! The [`Assembler`] has no socket, clock or GPU: headers and time go in, decisions come out.

mod counters;
#[cfg(test)]
mod tests;
mod window;

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::Duration;

pub use counters::{ImageLosses, PacketCounts};
use window::Window;

use crate::Geometry;
use crate::wire::{Header, Reject};

/// How long an [`Assembler`] waits, and for whom.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Packets may come in any order within this many consecutive images.
    pub window: usize,
    /// An incomplete image is given up this long after its latest packet, and one that has no
    /// packet this long after a later image's first.
    pub timeout: Duration,
    /// Accept only this epoch, instead of following a source that restarts.
    pub epoch: Option<NonZeroU64>,
}

/// Where an accepted packet's payload belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The slot that was taken for its image.
    pub slot: usize,
    /// Its index among the image's fragments.
    pub fragment: usize,
}

/// Which image this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageId {
    /// Rises by one for each image, lost ones included. It equals `source_sequence` until the
    /// source restarts, and then goes on rising.
    pub sequence: u64,
    /// The number that the source gave it, extended to 64 bits.
    pub source_sequence: u64,
    /// The source's epoch.
    pub epoch: u64,
}

/// What became of an image that had a slot. Outcomes come in the order of the images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The slot that was taken for it.
    pub slot: usize,
    /// The image if it is complete, or `None` if it was given up.
    pub complete: Option<ImageId>,
}

/// Sorts the packets of a stream into images, in memory that is fixed at the start.
#[derive(Debug)]
pub struct Assembler {
    geometry: Geometry,
    rules: Rules,
    window: Window,
    /// The epoch being followed, and before it the latest that have ended.
    epochs: VecDeque<u64>,
    /// The highest batch of this epoch, extended to 64 bits.
    batch: u64,
    /// When the present run of packets from another stream began, and how many there were.
    strays: Option<(Duration, usize)>,
    restarts: u64,
}

impl Assembler {
    const EPOCHS_REMEMBERED: usize = 16;
    /// No real stream counts this far, and below it no sum of ours overflows.
    const MAX_SEQUENCE: u64 = 1 << 62;

    /// An assembler that joins the stream at whichever packet comes first.
    ///
    /// # Panics
    /// If the window is zero.
    pub fn new(geometry: Geometry, rules: Rules) -> Self {
        Self {
            geometry,
            rules,
            window: Window::new(rules.window, geometry.fragments_per_image()),
            epochs: VecDeque::new(),
            batch: 0,
            strays: None,
            restarts: 0,
        }
    }

    /// Decides about a packet that arrived at `now`, with `captured` bytes of its payload at hand.
    /// `take_slot` is called with the source's sequence number at an image's first packet.
    #[inline]
    pub fn accept(
        &mut self,
        header: &Header,
        captured: usize,
        now: Duration,
        take_slot: impl FnOnce(u64) -> Option<usize>,
    ) -> Result<Placement, Reject> {
        if self.rules.epoch.is_some_and(|pinned| pinned.get() != header.epoch) {
            return Err(Reject::WrongEpoch);
        }
        let fragment = usize::from(header.slot % self.geometry.fragments_per_image() as u16);
        let payload_len = usize::from(header.payload_len);
        if usize::from(header.fragments_per_batch) != self.geometry.fragments_per_batch()
            || payload_len != self.geometry.fragment(fragment).len()
        {
            return Err(Reject::WrongGeometry);
        }
        if captured < payload_len {
            return Err(Reject::Truncated);
        }
        let sequence = self.follow(header, now)?;
        let deadline = now.saturating_add(self.rules.timeout);
        let slot = self.window.insert(sequence, fragment, deadline, take_slot)?;
        Ok(Placement { slot, fragment })
    }

    /// Whether an earlier packet of this one's image has been accepted, so that it takes no slot.
    pub fn has_begun(&self, header: &Header) -> bool {
        self.batch_of(header)
            .is_some_and(|batch| self.window.has_begun(self.sequence_in(batch, header)))
    }

    /// Whether [`next_outcome`](Self::next_outcome) has one.
    pub fn has_outcome(&self) -> bool {
        self.window.has_outcome()
    }

    /// Gives up the images whose deadline is before `drained`: a time such that every packet that
    /// arrived earlier, on any queue, has been offered.
    pub fn expire(&mut self, drained: Duration) {
        self.window.expire(drained);
    }

    /// Gives up every incomplete image, at the end of the stream.
    pub fn finish(&mut self) {
        self.window.finish();
    }

    /// The next image whose fate is settled.
    pub fn next_outcome(&mut self) -> Option<Outcome> {
        self.window.next_outcome()
    }

    /// The images lost so far.
    pub fn losses(&self) -> ImageLosses {
        self.window.losses()
    }

    /// Accepted packets whose image was then given up.
    pub fn wasted_packets(&self) -> u64 {
        self.window.wasted_packets()
    }

    /// How often the stream began again.
    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    /// The source's 64-bit number for the packet's image, after following a restart if it is one.
    #[inline]
    fn follow(&mut self, header: &Header, now: Duration) -> Result<u64, Reject> {
        if let Some(batch) = self.batch_of(header) {
            let sequence = self.sequence_in(batch, header);
            if self.window.highest_number(sequence) > Self::MAX_SEQUENCE {
                return Err(Reject::BadField);
            }
            if !self.window.is_long_past(sequence) {
                self.batch = self.batch.max(batch);
                self.strays = None;
                return Ok(sequence);
            }
        }
        if self.epochs.back() == Some(&header.epoch) {
            self.outlast(now, Reject::Late)?;
        } else if self.epochs.contains(&header.epoch) {
            self.outlast(now, Reject::WrongEpoch)?;
        }
        let sequence = self.sequence_in(header.batch.into(), header);
        self.restart(header, sequence);
        Ok(sequence)
    }

    /// The 64-bit batch of a packet of the present epoch: of all with its low 32 bits, the nearest
    /// to the highest so far.
    #[inline]
    fn batch_of(&self, header: &Header) -> Option<u64> {
        let ahead = header.batch.wrapping_sub(self.batch as u32).cast_signed();
        let batch = self.batch.checked_add_signed(ahead.into());
        batch.filter(|_| self.epochs.back() == Some(&header.epoch))
    }

    #[inline]
    fn sequence_in(&self, batch: u64, header: &Header) -> u64 {
        let image_in_batch = header.slot / self.geometry.fragments_per_image() as u16;
        batch * self.geometry.images_per_batch() as u64 + u64::from(image_in_batch)
    }

    /// Rejects a packet from the past, unless such packets are all that has come for a whole
    /// timeout and a whole batch. Then they are the stream: the source restarted without a new
    /// epoch, or what we followed was a stray.
    fn outlast(&mut self, now: Duration, reject: Reject) -> Result<(), Reject> {
        let (since, count) = self.strays.get_or_insert((now, 0));
        *count += 1;
        let persistent = *count > self.geometry.fragments_per_batch()
            && now.saturating_sub(*since) > self.rules.timeout;
        if persistent { Ok(()) } else { Err(reject) }
    }

    fn restart(&mut self, header: &Header, sequence: u64) {
        self.restarts += u64::from(!self.epochs.is_empty());
        self.epochs.retain(|&epoch| epoch != header.epoch);
        if self.epochs.len() == Self::EPOCHS_REMEMBERED {
            self.epochs.pop_front();
        }
        self.epochs.push_back(header.epoch);
        self.batch = header.batch.into();
        self.strays = None;
        self.window.restart(header.epoch, sequence);
    }
}
