//! Which stream to follow, where each of its packets belongs, and which images are complete.
//!
//! The [`Assembler`] has no socket, clock, GPU or format: pieces and times go in, and decisions come
//! out. A packet that fits the stream goes to its window. Any other is held, with those that agree
//! with it, as a candidate. A candidate that proves itself is followed, and its packets are used; one
//! that the stream outlives was strays.

mod candidate;
mod counters;
mod coverage;
mod follow;
mod identity;
#[cfg(test)]
mod tests;
mod window;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

use candidate::{Candidate, Held};
pub use counters::{Counters, ImageLosses, PacketCounts};
pub use identity::Notice;
use identity::{Flows, Notices, OtherEpochs};
use window::{Reach, Window};

use crate::Facts;
use crate::format::{Kind, Layout, Piece};
use crate::wire::{Flow, Reject};

/// This many packets that agree are no strays.
const QUORUM: usize = 16;
/// Nor are this many, if each is a whole image or all are next to the stream.
const FEW: u64 = 4;
/// Fewer images than this between two packets are ordinary loss.
const NEAR: u64 = 16;

/// How long an [`Assembler`] waits, and for whom.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Packets may come in any order within this many consecutive images.
    pub window: usize,
    /// An incomplete image is given up this long after its latest packet, and one that has no
    /// packet this long after a later image is under way.
    pub timeout: Duration,
    /// How many packets the caller can hold; at least 1.
    pub cells: usize,
    /// Whether an image that is given up still comes out, with its holes.
    pub keeps_incomplete: bool,
    /// End after this many images, lost ones included.
    pub images: Option<u64>,
    /// Which streams may be followed.
    pub choice: Choice,
}

impl Rules {
    fn timeout_ns(&self) -> u64 {
        self.timeout.as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

/// Limits the streams that may be followed. By default the first is, whatever its addresses.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The sender has one of these addresses, if any are given.
    pub from: Vec<IpAddr>,
    /// It sends to one of these, if any are given.
    pub to: Vec<IpAddr>,
    /// Its epoch.
    pub epoch: Option<u64>,
}

impl Choice {
    /// Whether a flow has the chosen addresses.
    pub fn allows(&self, flow: &Flow) -> bool {
        let allows = |chosen: &[IpAddr], address| {
            chosen.is_empty() || chosen.iter().any(|one| one.to_canonical() == address)
        };
        allows(&self.from, flow.from()) && allows(&self.to, flow.to())
    }
}

/// A sound packet. Packets are offered in the order of their times.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// Its addresses.
    pub flow: Flow,
    /// What it holds.
    pub piece: Piece,
    /// When it arrived, in nanoseconds on a clock that never steps.
    pub time: u64,
    /// The same, since 1970.
    pub arrival_ns: u64,
}

/// The caller's answer when an image needs a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// This one.
    Taken(usize),
    /// There is none. The image is lost, unless outcomes wait for the caller and may free one.
    None,
    /// The packet must be offered again later.
    Later,
}

/// What to do with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Put its payload, if it has one, in a slot.
    Place(Placement),
    /// Keep its payload in this cell, until [`Assembler::next_held`] names it.
    Hold(usize),
    /// Forget it. It has been counted.
    Refuse(Reject),
    /// Offer it again, after the held packets and the outcomes.
    Wait,
}

/// Where a payload belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// The slot that was taken for its image.
    pub slot: usize,
    /// Whether the byte before it, and the byte after it, have been placed.
    pub neighbours: [bool; 2],
    /// Whether it overwrites what an earlier packet brought.
    pub replaces: bool,
}

/// An image to deliver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assembled {
    /// Rises by one for each image, lost ones included. It equals `source_sequence` until the
    /// source restarts, and then goes on rising.
    pub sequence: u64,
    /// The number that the source gave it, extended to 64 bits.
    pub source_sequence: u64,
    /// The source's epoch.
    pub epoch: u64,
    /// Its run, its times, and what it lacks.
    pub facts: Facts,
}

/// What became of a slot. Images come in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The slot.
    pub slot: usize,
    /// Its image, or `None` if there is nothing to deliver.
    pub image: Option<Assembled>,
}

/// The run of the source that is being followed.
#[derive(Clone, Copy, Debug)]
struct Run {
    epoch: u64,
    /// The id and the number of the image that the latest packet was for.
    id: u64,
    number: u64,
    /// When the latest packet came that was surely no stray.
    heard: u64,
    /// The latest time on the source's own clock.
    source_time: Option<u64>,
    /// The number of the image that it began with.
    first: u64,
}

/// Sorts the packets of one stream into images.
#[derive(Debug)]
pub struct Assembler {
    layout: Layout,
    rules: Rules,
    timeout: u64,
    /// An image's bytes as it is sent, and the bits that are zero in a payload's offset and length.
    image_bytes: u64,
    misalignment: u32,
    window: Window,
    flows: Flows,
    run: Option<Run>,
    other_epochs: OtherEpochs,
    /// In the order of their first packets.
    candidates: Vec<Candidate>,
    free_cells: Vec<usize>,
    turns: u64,
    /// Held packets whose candidate has been judged, and the image that it proved, if it did.
    released: VecDeque<(Held, Option<u64>)>,
    notices: Notices,
    is_finished: bool,
}

impl Assembler {
    /// An assembler that follows the first stream to prove itself.
    ///
    /// # Panics
    /// If the window is zero.
    pub fn new(layout: Layout, rules: Rules) -> Self {
        let bits = layout.encoding.bits() as u32;
        Self {
            layout,
            timeout: rules.timeout_ns(),
            image_bytes: layout.bytes() as u64,
            misalignment: bits / 8 - 1,
            window: Window::new(layout, &rules),
            flows: Flows::default(),
            run: None,
            other_epochs: OtherEpochs::default(),
            candidates: Vec::new(),
            free_cells: (0..rules.cells).rev().collect(),
            turns: 0,
            released: VecDeque::new(),
            notices: Notices::default(),
            is_finished: false,
            rules,
        }
    }

    /// Takes over from a survey of the stream: its counts, and the flow that it chose, if it did.
    pub fn resume(&mut self, packets: PacketCounts, flow: Option<Flow>) {
        self.window.counters.packets = packets;
        flow.into_iter().for_each(|flow| self.flows.add(flow));
    }

    /// Decides about a packet. `take_slot` is called with an image's number at its first packet.
    #[inline(always)]
    pub fn offer(&mut self, packet: &Arrival, take_slot: impl FnOnce(u64) -> Slot) -> Verdict {
        let piece = &packet.piece;
        let is_placed = match piece.kind {
            Kind::Pixels => piece.len > 0 && (piece.offset | piece.len) & self.misalignment == 0,
            Kind::Leader | Kind::WrongLeader => piece.len == 0,
        };
        let end = u64::from(piece.offset) + u64::from(piece.len);
        if !is_placed || end > self.image_bytes || piece.image > Piece::MAX_IMAGE {
            return Verdict::Refuse(self.refuse(Some(&packet.flow), Reject::BadField));
        }
        if self.window.is_due(packet.time) || !self.candidates.is_empty() {
            self.expire(packet.time);
        }
        if !self.released.is_empty() {
            return Verdict::Wait;
        }
        let number = match &self.run {
            // The usual case: more of the same image.
            Some(run)
                if (run.epoch, run.id) == (piece.epoch, piece.image)
                    && piece.kind == Kind::Pixels
                    && self.flows.contains(&packet.flow)
                    && self.window.reach(run.number) == Reach::Open
                    && self.candidates.is_empty() =>
            {
                run.number
            }
            _ => match self.judge(packet) {
                Ok(number) => number,
                Err(verdict) => return verdict,
            },
        };
        let verdict = self.accept(number, (packet, 1), take_slot);
        for candidate in &mut self.candidates {
            candidate.against += usize::from(verdict != Verdict::Wait);
        }
        verdict
    }

    /// If the packets that go on from one that has just been placed need no judging, this says until
    /// when they may arrive, and where the image ends. They must be like it but for their offsets,
    /// each at the end of the last. The caller places them, and then calls [`extend`](Self::extend).
    #[inline]
    pub fn may_extend(&self, placed: &Arrival) -> Option<(u64, u32)> {
        let run =
            self.run.as_ref().filter(|_| self.candidates.is_empty() && placed.piece.len > 0)?;
        let until =
            self.window.appendable_until(run.number, placed.piece.offset + placed.piece.len)?;
        Some((until, self.image_bytes as u32))
    }

    /// Takes note of the packets that went on from `placed`, the last of which came at `time`.
    #[inline]
    pub fn extend(&mut self, placed: &Arrival, packets: u32, time: u64) {
        if let Some(Run { number, .. }) = self.run.filter(|_| packets > 0) {
            let Piece { offset, len, .. } = placed.piece;
            let piece = Piece { offset: offset + len, len: packets * len, ..placed.piece };
            self.accept(number, (&Arrival { piece, time, ..*placed }, packets.into()), |_| {
                Slot::None
            });
        }
    }

    /// Counts a packet that is of no use. Returns the cause that it is counted under.
    pub fn refuse(&mut self, flow: Option<&Flow>, cause: Reject) -> Reject {
        let is_other = flow.is_some_and(|flow| self.is_other_source(flow));
        let cause = if is_other { Reject::OtherSource } else { cause };
        self.window.refuse(cause);
        cause
    }

    /// Whether held packets wait for [`next_held`](Self::next_held).
    pub fn has_held(&self) -> bool {
        !self.released.is_empty()
    }

    /// Decides about the next held packet whose turn has come, and gives its cell and its piece.
    /// Unless it is to wait, or to be held where it is, the cell is free from the next offer on.
    pub fn next_held(
        &mut self,
        take_slot: impl FnOnce(u64) -> Slot,
    ) -> Option<(usize, Piece, Verdict)> {
        let (held @ Held { packet, cell }, proven) = self.released.pop_front()?;
        let verdict = match self.judge_held(held, proven) {
            Ok(number) => {
                let verdict = self.accept(number, (&packet, 1), take_slot);
                if proven == Some(number) && verdict != Verdict::Wait {
                    self.window.believe(number, packet.time);
                }
                verdict
            }
            Err(verdict) => verdict,
        };
        match verdict {
            Verdict::Wait => self.released.push_front((held, proven)),
            Verdict::Hold(_) => {}
            _ => self.free_cells.push(cell),
        }
        Some((cell, packet.piece, verdict))
    }

    /// Says that every packet from before `now` has been offered.
    pub fn expire(&mut self, now: u64) {
        if self.released.is_empty() {
            self.window.expire(now);
            self.review(now);
        }
    }

    /// Says that the stream's clock has stopped, as that of a pipe does when nothing is written.
    /// Complete images then come out, unless an incomplete one is before them.
    pub fn hurry(&mut self) {
        if self.released.is_empty() && !self.follow_proven(true) {
            self.window.hurry();
        }
    }

    /// Ends the stream. Call it again after any held packets, until [`is_finished`](Self::is_finished).
    pub fn finish(&mut self) {
        if self.released.is_empty() {
            self.judge_all();
        }
        if self.released.is_empty() {
            self.window.finish();
            self.is_finished = true;
        }
    }

    /// Whether every packet has been judged, and every image settled.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Whether as many images have been settled as the rules ask for.
    #[inline]
    pub fn has_enough(&self) -> bool {
        self.window.is_done()
    }

    /// Whether no packet of a followed stream has come for a whole timeout.
    pub fn is_silent(&self, now: u64) -> bool {
        self.run.is_none_or(|run| now.saturating_sub(run.heard) > self.timeout)
    }

    /// Whether [`next_outcome`](Self::next_outcome) has one.
    pub fn has_outcome(&self) -> bool {
        self.window.has_outcome()
    }

    /// The next slot whose fate is settled.
    pub fn next_outcome(&mut self) -> Option<Outcome> {
        self.window.next_outcome()
    }

    /// The next thing to tell the user.
    pub fn next_notice(&mut self) -> Option<Notice> {
        if self.window.counters.repeated > 0 {
            self.notices.give(Notice::Repeats);
        }
        self.notices.take()
    }

    /// The counters so far. A held packet is counted once it has been judged.
    pub fn counters(&self) -> &Counters {
        &self.window.counters
    }

    #[inline(always)]
    fn accept(
        &mut self,
        number: u64,
        (packet, packets): (&Arrival, u64),
        take_slot: impl FnOnce(u64) -> Slot,
    ) -> Verdict {
        if packet.piece.kind == Kind::WrongLeader {
            return self.window.distrust(number);
        }
        let verdict = self.window.insert(number, (packet, packets), take_slot);
        if let Some(run) = &mut self.run
            && verdict != Verdict::Wait
        {
            (run.id, run.number) = (packet.piece.image, number);
            run.source_time = run.source_time.max(packet.piece.time);
            if number < self.window.believed() {
                run.heard = run.heard.max(packet.time);
            }
        }
        verdict
    }
}
