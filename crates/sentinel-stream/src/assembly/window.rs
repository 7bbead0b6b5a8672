//! The images that are being assembled, oldest first.

use std::collections::VecDeque;
use std::time::Duration;

use super::{ImageId, ImageLosses, Outcome};
use crate::wire::Reject;

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    sequence: u64,
    received: usize,
    slot: Option<usize>,
    deadline: Duration,
}

#[derive(Clone, Copy)]
enum Cause {
    TimedOut,
    Overtaken,
    Unfinished,
}

/// A sliding window over the source's sequence numbers. Image `s` has entry `s % size`, which
/// outlives it until a later image needs the place, so that duplicates are still known as such.
#[derive(Debug)]
pub(super) struct Window {
    entries: Box<[Entry]>,
    /// For each entry, one bit a fragment.
    arrived: Box<[u64]>,
    fragments: usize,
    epoch: u64,
    /// The images `oldest..end` are open; all before them are settled.
    oldest: u64,
    end: u64,
    /// Whether an image of this epoch has been settled. Until then, one without a packet is no
    /// loss: it was sent before we joined.
    joined: bool,
    /// The [`ImageId::sequence`] of the next image to be settled.
    next_number: Option<u64>,
    outcomes: VecDeque<Outcome>,
    losses: ImageLosses,
    wasted_packets: u64,
}

impl Window {
    pub fn new(size: usize, fragments: usize) -> Self {
        assert!(size > 0, "a window holds at least one image");
        Self {
            entries: vec![Entry::default(); size].into(),
            arrived: vec![0; size * fragments.div_ceil(64)].into(),
            fragments,
            epoch: 0,
            oldest: 0,
            end: 0,
            joined: false,
            next_number: None,
            outcomes: VecDeque::with_capacity(size),
            losses: ImageLosses::default(),
            wasted_packets: 0,
        }
    }

    /// Starts over around image `first`, with room for earlier ones that it may have overtaken.
    pub fn restart(&mut self, epoch: u64, first: u64) {
        self.finish();
        self.entries.fill(Entry::default());
        self.epoch = epoch;
        self.oldest = (first + 1).saturating_sub(self.size());
        self.end = self.oldest;
        self.joined = false;
    }

    /// Records a fragment, and returns its image's slot.
    #[inline]
    pub fn insert(
        &mut self,
        sequence: u64,
        fragment: usize,
        deadline: Duration,
        take_slot: impl FnOnce(u64) -> Option<usize>,
    ) -> Result<usize, Reject> {
        if sequence >= self.end {
            self.extend_to(sequence + 1, deadline);
        }
        let index = self.index(sequence);
        let entry = &mut self.entries[index];
        let word = &mut self.arrived[index * self.fragments.div_ceil(64) + fragment / 64];
        let bit = 1 << (fragment % 64);
        if entry.sequence == sequence && entry.received > 0 && *word & bit != 0 {
            return Err(Reject::Duplicate);
        }
        if sequence < self.oldest {
            return Err(Reject::Late);
        }
        if entry.received == 0 {
            entry.slot = take_slot(sequence);
        }
        *word |= bit;
        entry.received += 1;
        entry.deadline = deadline;
        let slot = entry.slot;
        if entry.received == self.fragments {
            self.expire(Duration::ZERO);
        }
        slot.ok_or(Reject::NoSlot)
    }

    /// Settles images, oldest first, as long as they are complete or overdue.
    #[inline]
    pub fn expire(&mut self, drained: Duration) {
        while self.oldest < self.end {
            let entry = &self.entries[self.index(self.oldest)];
            if entry.received < self.fragments && entry.deadline >= drained {
                break;
            }
            self.settle_oldest(Cause::TimedOut);
        }
    }

    pub fn finish(&mut self) {
        while self.oldest < self.end {
            self.settle_oldest(Cause::Unfinished);
        }
    }

    /// Whether an image is so far behind that reordering does not explain it.
    pub fn is_long_past(&self, sequence: u64) -> bool {
        sequence + self.size() < self.oldest
    }

    /// A bound on the numbers that accepting image `sequence` would bring into use.
    pub fn highest_number(&self, sequence: u64) -> u64 {
        sequence.max(self.next_number.unwrap_or(0))
    }

    pub fn has_begun(&self, sequence: u64) -> bool {
        let entry = &self.entries[self.index(sequence)];
        entry.sequence == sequence && entry.received > 0
    }

    pub fn has_outcome(&self) -> bool {
        !self.outcomes.is_empty()
    }

    pub fn next_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    pub fn losses(&self) -> ImageLosses {
        self.losses
    }

    pub fn wasted_packets(&self) -> u64 {
        self.wasted_packets
    }

    fn size(&self) -> u64 {
        self.entries.len() as u64
    }

    #[inline]
    fn index(&self, sequence: u64) -> usize {
        (sequence % self.size()) as usize
    }

    /// Opens the images up to `end`, pushing out the oldest. An outage costs one window's work,
    /// however long it was.
    fn extend_to(&mut self, end: u64, deadline: Duration) {
        let floor = end.saturating_sub(self.size());
        while self.oldest < floor.min(self.end) {
            self.settle_oldest(Cause::Overtaken);
        }
        if self.oldest < floor {
            self.skip_missing(floor - self.oldest);
        }
        let words = self.fragments.div_ceil(64);
        for sequence in self.end.max(floor)..end {
            let index = self.index(sequence);
            self.entries[index] = Entry { sequence, received: 0, slot: None, deadline };
            self.arrived[index * words..][..words].fill(0);
        }
        self.end = end;
        self.expire(Duration::ZERO);
    }

    fn skip_missing(&mut self, count: u64) {
        self.oldest += count;
        if let (true, Some(number)) = (self.joined, &mut self.next_number) {
            *number += count;
            self.losses.missing += count;
        }
    }

    /// Settles the oldest image. If it is incomplete, `cause` is why.
    fn settle_oldest(&mut self, cause: Cause) {
        let Entry { sequence: source_sequence, received, slot, .. } =
            self.entries[self.index(self.oldest)];
        if received == 0 {
            return self.skip_missing(1);
        }
        let sequence = self.next_number.unwrap_or(source_sequence);
        self.next_number = Some(sequence + 1);
        self.oldest += 1;
        self.joined = true;

        let Some(slot) = slot else {
            self.losses.no_slot += 1;
            return;
        };
        let id = ImageId { sequence, source_sequence, epoch: self.epoch };
        let complete = (received == self.fragments).then_some(id);
        if complete.is_none() {
            self.wasted_packets += received as u64;
            match cause {
                Cause::TimedOut => self.losses.timed_out += 1,
                Cause::Overtaken => self.losses.overtaken += 1,
                Cause::Unfinished => self.losses.unfinished += 1,
            }
        }
        self.outcomes.push_back(Outcome { slot, complete });
    }
}
