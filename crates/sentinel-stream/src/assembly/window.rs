//! The images that are being assembled, oldest first.
//!
//! One packet proves nothing, so an image ahead of the stream has no say until it is *believed*:
//! until more than half of it has come, or a run of packets for it and later ones. Before that it
//! starts no timeout for the images before it, and if the stream never reaches it, it was a stray.

use std::collections::VecDeque;
use std::ops::Range;

use super::coverage::Coverage;
use super::{
    Arrival, Assembled, Counters, FEW, NEAR, Outcome, Placement, QUORUM, Rules, Slot, Verdict,
};
use crate::Facts;
use crate::format::{Kind, Layout, Piece};
use crate::wire::Reject;

#[derive(Clone, Debug, Default)]
struct Entry {
    number: u64,
    id: u64,
    slot: Option<usize>,
    packets: u64,
    coverage: Coverage,
    /// What has come a second time.
    repeats: Coverage,
    has_leader: bool,
    has_wrong_leader: bool,
    /// Its first packet came before its turn, and may be a stray. So a second packet for the same
    /// bytes replaces the first, and the image stays open until the stream has passed it.
    is_early: bool,
    /// When its latest packet came or, if none has, when a later image was believed.
    latest: u64,
    arrival_ns: u64,
    source_time: Option<u64>,
}

#[derive(Clone, Copy)]
enum Cause {
    TimedOut,
    Overtaken,
    Unfinished,
}

/// Where an image lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Open,
    Ahead,
    Behind,
}

/// A sliding window over the images' numbers. Image `n` has entry `n % entries`, which outlives it
/// until a later image needs the place, so that duplicates are still known as such.
#[derive(Debug)]
pub(super) struct Window {
    entries: Box<[Entry]>,
    size: u64,
    layout: Layout,
    image_bytes: u32,
    timeout: u64,
    keeps_incomplete: bool,
    epoch: u64,
    /// The images `oldest..end` are open, and those before `believed` are known to have been sent.
    oldest: u64,
    believed: u64,
    end: u64,
    /// The packets of images from `believed` on since that last moved, and the lowest such image.
    ahead: (usize, u64),
    /// Nothing times out before this.
    due: u64,
    /// Whether an image of this run has been settled. Until then, one without a packet is no loss:
    /// it was sent before we joined.
    joined: bool,
    /// The sequence number of the next image to be settled.
    next_sequence: Option<u64>,
    /// How many more images are wanted.
    wanted: Option<u64>,
    outcomes: VecDeque<Outcome>,
    pub counters: Counters,
}

impl Window {
    pub fn new(layout: Layout, rules: &Rules) -> Self {
        assert!(rules.window > 0, "a window holds at least one image");
        // There is room for the open images, and for those that are not long past.
        let entries = 2 * rules.window.max(NEAR as usize).next_power_of_two();
        Self {
            entries: vec![Entry::default(); entries].into(),
            size: rules.window as u64,
            layout,
            image_bytes: layout.bytes() as u32,
            timeout: rules.timeout_ns(),
            keeps_incomplete: rules.keeps_incomplete,
            epoch: 0,
            oldest: 0,
            believed: 0,
            end: 0,
            ahead: (0, u64::MAX),
            due: u64::MAX,
            joined: false,
            next_sequence: None,
            wanted: rules.images,
            outcomes: VecDeque::with_capacity(rules.window),
            counters: Counters::default(),
        }
    }

    /// Starts a run around image `first`, with room for earlier ones that it may have overtaken.
    /// Images are known to have been sent from `sent_from` on.
    pub fn start_run(&mut self, epoch: u64, first: u64, sent_from: Option<u64>) {
        self.entries.iter_mut().for_each(|entry| entry.reset(0));
        let sent_from = sent_from.filter(|number| *number < first);
        self.oldest = sent_from.unwrap_or((first + 1).saturating_sub(self.size));
        (self.believed, self.end, self.ahead) = (self.oldest, self.oldest, (0, u64::MAX));
        (self.epoch, self.joined) = (epoch, sent_from.is_some());
    }

    /// Gives up every incomplete image of this run.
    pub fn end_run(&mut self) {
        for number in self.believed..self.end {
            let (entry, gap) = (self.entry(number), number - self.believed);
            let is_likely = entry.packets >= FEW || self.is_complete(entry);
            if entry.packets > 0 && (gap == 0 || gap < NEAR && is_likely) {
                self.believed = number + 1;
            }
        }
        while self.oldest < self.believed {
            self.settle_oldest(Cause::Unfinished);
        }
        for number in self.believed..self.end {
            self.discard(number, Reject::Stray);
        }
        self.end = self.oldest;
    }

    /// Ends the last run, and counts the images that were wanted and never came.
    pub fn finish(&mut self) {
        self.end_run();
        if let Some(wanted) = &mut self.wanted {
            self.counters.lost.missing += std::mem::take(wanted);
        }
    }

    #[inline]
    pub fn reach(&self, number: u64) -> Reach {
        if number < self.oldest {
            Reach::Behind
        } else if number < self.oldest + self.size || self.is_within_reach(number, self.believed) {
            Reach::Open
        } else {
            Reach::Ahead
        }
    }

    /// Whether an image may push out old ones while the stream is at `current`. In case it is a
    /// stray, it must leave room for the latest.
    #[inline]
    pub fn is_within_reach(&self, number: u64, current: u64) -> bool {
        number + NEAR.min(self.size.div_ceil(2)) <= current + self.size
    }

    /// The first image that is not known to have been sent.
    #[inline]
    pub fn believed(&self) -> u64 {
        self.believed
    }

    /// Whether an image is so far behind that reordering does not explain it.
    pub fn is_long_past(&self, number: u64) -> bool {
        number + self.size.max(NEAR) < self.oldest
    }

    /// Whether the sequence numbers have room for a stream that goes on from image `number`.
    pub fn has_numbers_for(&self, number: u64) -> bool {
        number.max(self.next_sequence.unwrap_or(0)) <= Piece::MAX_IMAGE
    }

    /// Whether this piece of a settled image had come, if that is still known.
    pub fn had(&self, number: u64, piece: &Piece) -> Option<bool> {
        let entry = self.entry(number);
        (entry.number == number && (entry.packets > 0 || self.joined)).then(|| match piece.kind {
            Kind::Pixels => entry.coverage.overlaps(&bytes_of(piece)),
            _ => entry.has_leader,
        })
    }

    /// Refuses a piece of an image that is settled, or from before the run.
    pub fn refuse_behind(&mut self, number: Option<u64>, piece: &Piece) -> Verdict {
        let had = number.and_then(|number| self.had(number, piece));
        if let Some(number) = number.filter(|number| !self.is_long_past(*number)) {
            self.count_repeat(number, piece);
        }
        self.refuse(if had == Some(true) { Reject::Duplicate } else { Reject::Late })
    }

    /// Counts an image each time that all of it has come again.
    fn count_repeat(&mut self, number: u64, piece: &Piece) {
        let index = self.index(number);
        let entry = &mut self.entries[index];
        if (entry.number, piece.kind) == (number, Kind::Pixels)
            && entry.packets > 0
            && entry.repeats.insert(bytes_of(piece)).is_ok()
            && entry.repeats.bytes() == self.image_bytes
        {
            entry.repeats.clear();
            self.counters.repeated += 1;
        }
    }

    /// Refuses a wrong leader. Its image has another layout, unless a right one says otherwise.
    #[cold]
    pub fn distrust(&mut self, number: u64) -> Verdict {
        if number >= self.end {
            self.extend_to(number + 1);
        }
        let index = self.index(number);
        self.entries[index].has_wrong_leader = true;
        self.refuse(Reject::WrongGeometry)
    }

    /// The time up to which more can be added after `end` of an open image, if all that it has lies
    /// before that and ends there.
    #[inline]
    pub fn appendable_until(&self, number: u64, end: u32) -> Option<u64> {
        let entry = self.entry(number);
        (number >= self.oldest && entry.coverage.end() == Some(end))
            .then(|| self.due.min(entry.latest.saturating_add(self.timeout)))
    }

    /// Records a piece of an image that is not behind, which came in this many packets.
    #[inline(always)]
    pub fn insert(
        &mut self,
        number: u64,
        (packet, packets): (&Arrival, u64),
        take_slot: impl FnOnce(u64) -> Slot,
    ) -> Verdict {
        let index = self.index(number);
        let entry = &self.entries[index];
        let is_stale = || packet.time.saturating_sub(entry.latest) > self.timeout;
        if (number >= self.end || entry.packets == 0 || number >= self.believed && is_stale())
            && !self.open(number, packet, take_slot)
        {
            return Verdict::Wait;
        }
        let (entry, piece) = (&mut self.entries[index], &packet.piece);
        let added = match piece.kind {
            // Ids that rise by less than the layout's step share a number.
            _ if entry.id != piece.image => Err(Reject::WrongGeometry),
            Kind::Pixels => entry.coverage.insert(bytes_of(piece)),
            _ if entry.has_leader => Err(Reject::Duplicate),
            _ => {
                (entry.has_leader, entry.source_time) = (true, piece.time);
                Ok([false; 2])
            }
        };
        let neighbours = match added {
            Ok(neighbours) => neighbours,
            Err(cause) => return self.repeat(number, piece, cause),
        };
        entry.packets += packets;
        entry.latest = packet.time;
        let (slot, is_covered) = (entry.slot, entry.coverage.bytes() == self.image_bytes);
        let verdict = match slot {
            Some(slot) => {
                self.counters.packets.accepted += packets;
                Verdict::Place(Placement { slot, neighbours, replaces: false })
            }
            None => self.refuse(Reject::NoSlot),
        };
        if number >= self.believed {
            self.weigh(number, packets, packet.time);
        }
        if is_covered {
            self.expire(0);
        }
        verdict
    }

    #[inline]
    pub fn refuse(&mut self, cause: Reject) -> Verdict {
        self.counters.packets.reject(cause, 1);
        Verdict::Refuse(cause)
    }

    /// Takes it as known that an open image, and each before it, has been sent.
    pub fn believe(&mut self, number: u64, now: u64) {
        while self.believed <= number
            || self.believed < self.end && self.is_complete(self.entry(self.believed))
        {
            let index = self.index(self.believed);
            if self.entries[index].packets == 0 {
                self.entries[index].latest = now;
            }
            self.believed += 1;
        }
        self.ahead = (0, u64::MAX);
        self.expire(0);
    }

    #[inline]
    pub fn is_due(&self, now: u64) -> bool {
        now > self.due
    }

    /// Settles images, oldest first, as long as they are complete or overdue.
    pub fn expire(&mut self, now: u64) {
        self.due = u64::MAX;
        while self.oldest < self.believed {
            let entry = self.entry(self.oldest);
            let deadline = entry.latest.saturating_add(self.timeout);
            let is_passed = !entry.is_early || self.oldest + 1 < self.believed;
            if deadline >= now && !(self.is_complete(entry) && is_passed) {
                self.due = deadline;
                break;
            }
            self.settle_oldest(Cause::TimedOut);
        }
    }

    /// Settles the images that wait only in case more packets come, and gives none up.
    pub fn hurry(&mut self) {
        while self.oldest < self.believed {
            let entry = self.entry(self.oldest);
            if !(self.is_complete(entry) || entry.packets == 0 && !self.joined) {
                break;
            }
            self.settle_oldest(Cause::TimedOut);
        }
        self.expire(0);
    }

    /// Whether every image that is wanted has been settled.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.wanted == Some(0)
    }

    #[inline]
    pub fn has_outcome(&self) -> bool {
        !self.outcomes.is_empty()
    }

    pub fn next_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    #[inline]
    fn index(&self, number: u64) -> usize {
        number as usize & (self.entries.len() - 1)
    }

    #[inline]
    fn entry(&self, number: u64) -> &Entry {
        &self.entries[self.index(number)]
    }

    #[inline]
    fn is_complete(&self, entry: &Entry) -> bool {
        entry.coverage.bytes() == self.image_bytes && (entry.has_leader || !self.layout.has_leaders)
    }

    #[inline]
    fn is_substantial(&self, entry: &Entry) -> bool {
        entry.packets >= QUORUM as u64
            || entry.packets >= 2 && entry.coverage.bytes() > self.image_bytes / 2
    }

    /// Readies an entry for its first packet, unless that must wait for a slot. Whatever it had was
    /// never believed, and has timed out.
    fn open(&mut self, number: u64, packet: &Arrival, take_slot: impl FnOnce(u64) -> Slot) -> bool {
        if number >= self.end {
            self.extend_to(number + 1);
        }
        if self.entry(number).packets > 0 {
            self.discard(number, Reject::Stray);
        }
        let slot = match take_slot(number) {
            Slot::Taken(slot) => Some(slot),
            Slot::None if !self.has_outcome() => None,
            Slot::None | Slot::Later => return false,
        };
        let has_turn = number == self.oldest
            || number <= self.believed && self.is_complete(self.entry(number - 1));
        let index = self.index(number);
        let entry = &mut self.entries[index];
        (entry.id, entry.slot, entry.is_early) = (packet.piece.image, slot, !has_turn);
        (entry.arrival_ns, entry.source_time) = (packet.arrival_ns, packet.piece.time);
        true
    }

    /// Judges a piece that its open image could not take.
    #[cold]
    fn repeat(&mut self, number: u64, piece: &Piece, cause: Reject) -> Verdict {
        let (entry, bits) = (self.entry(number), self.layout.encoding.bits() as u32);
        let bytes = bytes_of(piece);
        let is_whole_pixels =
            [bytes.start, bytes.end].iter().all(|end| (8 * end).is_multiple_of(bits));
        let replaces = entry.is_early && cause == Reject::Duplicate && is_whole_pixels;
        let (slot, index) = (entry.slot.filter(|_| replaces), self.index(number));
        if replaces && piece.time.is_some() {
            self.entries[index].source_time = piece.time;
        }
        if cause == Reject::Duplicate {
            self.count_repeat(number, piece);
        }
        let refusal = self.refuse(cause);
        slot.map_or(refusal, |slot| {
            Verdict::Place(Placement { slot, neighbours: [false; 2], replaces })
        })
    }

    /// Counts packets of an image that is not believed yet.
    #[inline]
    fn weigh(&mut self, number: u64, packets: u64, now: u64) {
        self.ahead = (self.ahead.0 + packets as usize, self.ahead.1.min(number));
        let entry = self.entry(number);
        // An image of one packet needs its turn, or others before it.
        let is_whole =
            |back| number >= self.oldest + back && self.is_complete(self.entry(number - back));
        if self.is_substantial(entry)
            || is_whole(0) && (number == self.believed || (1..FEW).all(is_whole))
        {
            self.believe(number, now);
        } else if self.ahead.0 >= QUORUM {
            self.believe(self.ahead.1, now);
        }
    }

    /// Opens the images up to `end`, pushing out the oldest. An outage costs one window's work,
    /// however long it was.
    fn extend_to(&mut self, end: u64) {
        let floor = end.saturating_sub(self.size);
        while self.oldest < floor.min(self.end) {
            self.settle_oldest(Cause::Overtaken);
        }
        if self.oldest < floor {
            self.skip_missing(floor - self.oldest);
        }
        for number in self.end.max(floor)..end {
            let index = self.index(number);
            self.entries[index].reset(number);
        }
        (self.end, self.believed) = (end, self.believed.max(self.oldest));
        self.expire(0);
    }

    fn skip_missing(&mut self, count: u64) {
        self.oldest += count;
        if let (true, Some(sequence)) = (self.joined, &mut self.next_sequence) {
            let count = self.wanted.map_or(count, |wanted| wanted.min(count));
            self.wanted = self.wanted.map(|wanted| wanted - count);
            *sequence += count;
            self.counters.lost.missing += count;
        }
    }

    /// Empties an entry, and counts its packets as rejected after all.
    fn discard(&mut self, number: u64, cause: Reject) {
        let index = self.index(number);
        let entry = &mut self.entries[index];
        if let Some(slot) = entry.slot {
            self.counters.packets.accepted -= entry.packets;
            self.counters.packets.reject(cause, entry.packets);
            self.outcomes.push_back(Outcome { slot, image: None });
        }
        entry.reset(number);
    }

    /// Settles the oldest image. If it is incomplete, `cause` is why.
    fn settle_oldest(&mut self, cause: Cause) {
        let (number, entry) = (self.oldest, self.entry(self.oldest));
        let is_alone = number + 1 < self.believed && self.entry(number + 1).packets == 0;
        if self.is_done() {
            self.discard(number, Reject::PastEnd);
        } else if !self.joined && is_alone && entry.packets < FEW && !self.is_complete(entry) {
            self.discard(number, Reject::Stray);
        }
        let entry = &self.entries[self.index(number)];
        if entry.packets == 0 {
            return self.skip_missing(1);
        }
        let sequence = self.next_sequence.unwrap_or(number);
        self.next_sequence = Some(sequence + 1);
        self.wanted = self.wanted.map(|wanted| wanted - 1);
        self.oldest += 1;
        self.joined = true;

        let Some(slot) = entry.slot else {
            self.counters.lost.no_slot += 1;
            return;
        };
        let is_ours = entry.has_leader || !entry.has_wrong_leader;
        let is_kept = self.keeps_incomplete && is_ours && entry.coverage.bytes() > 0;
        let image = (self.is_complete(entry) || is_kept).then(|| Assembled {
            sequence,
            source_sequence: if self.layout.step == 1 { number } else { entry.id },
            epoch: self.epoch,
            facts: Facts {
                run: self.counters.restarts,
                arrival_ns: entry.arrival_ns,
                source_time: entry.source_time,
                missing: self.missing(entry),
            },
        });
        if image.is_none() {
            self.counters.wasted_packets += entry.packets;
            match cause {
                Cause::TimedOut => self.counters.lost.timed_out += 1,
                Cause::Overtaken => self.counters.lost.overtaken += 1,
                Cause::Unfinished => self.counters.lost.unfinished += 1,
            }
        }
        self.outcomes.push_back(Outcome { slot, image });
    }

    /// The pixels of which an image lacks any part.
    fn missing(&self, entry: &Entry) -> Vec<Range<u32>> {
        entry.coverage.holes(self.image_bytes).map(|hole| self.layout.pixels_in(hole)).collect()
    }
}

impl Entry {
    /// Makes this the empty entry of an image, and keeps its memory.
    fn reset(&mut self, number: u64) {
        self.coverage.clear();
        *self = Self { number, coverage: std::mem::take(&mut self.coverage), ..Self::default() };
    }
}

#[inline]
pub(super) fn bytes_of(piece: &Piece) -> Range<u32> {
    piece.offset..piece.offset + piece.len
}
