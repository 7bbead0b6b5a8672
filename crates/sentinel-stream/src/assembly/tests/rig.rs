//! An assembler in virtual time, with slots that record whose packets went into them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::time::Duration;

use crate::assembly::{Arrival, Assembled, Assembler, Choice, Rules, Slot, Verdict};
use crate::format::{Layout, Piece};
use crate::wire::Flow;
use crate::{Encoding, PixelType};

pub fn rules() -> Rules {
    Rules {
        window: 64,
        timeout: Duration::from_millis(100),
        cells: 512,
        keeps_incomplete: false,
        images: None,
        choice: Choice::default(),
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sender {
    pub host: u8,
    pub epoch: u64,
    /// Stands for its pixels.
    pub content: u32,
}

#[derive(Debug)]
pub struct Delivered {
    pub image: Assembled,
    /// Whose pixels it has, if it has all of one sender's for its own number.
    pub content: Option<u32>,
}

/// What a fragment holds: a sender's content, and the image that it was sent for.
type Payload = (u32, u64);

pub struct Rig {
    pub assembler: Assembler,
    pub delivered: Vec<Delivered>,
    pub has_slots: bool,
    pub sent_packets: u64,
    /// An image has a pixel for each fragment.
    pub layout: Layout,
    now: u64,
    slots: BTreeMap<usize, BTreeMap<u32, Payload>>,
    slots_taken: usize,
    cells: BTreeMap<usize, Payload>,
}

impl Rig {
    pub fn new(fragments: usize, rules: Rules) -> Self {
        Self::of(Layout::new(fragments, 1, Encoding::Plain(PixelType::U8)), rules)
    }

    pub fn standard() -> Self {
        Self::new(16, rules())
    }

    /// Its ids go from `wrap` to 1.
    pub fn wrapping(wrap: u64) -> Self {
        Self::of(Layout { wrap: Some(wrap), ..Self::standard().layout }, rules())
    }

    pub fn of(layout: Layout, rules: Rules) -> Self {
        Self {
            assembler: Assembler::new(layout, rules),
            delivered: Vec::new(),
            has_slots: true,
            sent_packets: 0,
            layout,
            now: 0,
            slots: BTreeMap::new(),
            slots_taken: 0,
            cells: BTreeMap::new(),
        }
    }

    /// Sends the packets with these numbers, counted from the first of image 0.
    pub fn send_packets(&mut self, sender: Sender, numbers: impl IntoIterator<Item = u64>) {
        let fragments = self.layout.width as u64;
        for number in numbers {
            let (image, offset) = (number / fragments, (number % fragments) as u32);
            let id = self.layout.wrap.map_or(image, |wrap| (image + wrap - 1) % wrap + 1);
            let host = |last| Ipv4Addr::new(192, 0, 2, last).into();
            let packet = Arrival {
                flow: Flow::new(host(sender.host), host(99), 4096),
                piece: Piece { epoch: sender.epoch, image: id, offset, len: 1, ..Piece::default() },
                time: self.now,
                arrival_ns: self.now,
            };
            self.sent_packets += 1;
            loop {
                let slot = self.next_slot();
                let verdict = self.assembler.offer(&packet, |_| slot);
                self.obey(verdict, offset, (sender.content, image));
                self.collect();
                if verdict != Verdict::Wait {
                    break;
                }
            }
        }
    }

    pub fn send_images(&mut self, sender: Sender, images: Range<u64>) {
        let fragments = self.layout.width as u64;
        self.send_packets(sender, images.start * fragments..images.end * fragments);
    }

    pub fn pause(&mut self, millis: u64) {
        self.now += millis * 1_000_000;
        loop {
            self.assembler.expire(self.now);
            if !self.collect() {
                break;
            }
        }
    }

    /// Ends the stream, and checks that every packet and slot is accounted for.
    pub fn finish(&mut self) {
        while !self.assembler.is_finished() {
            self.assembler.finish();
            self.collect();
        }
        assert_eq!(self.assembler.counters().packets.received(), self.sent_packets);
        assert!(self.slots.is_empty());
    }

    pub fn sequences(&self) -> Vec<u64> {
        self.delivered.iter().map(|one| one.image.sequence).collect()
    }

    #[track_caller]
    pub fn expect(&self, sequences: impl IntoIterator<Item = u64>) {
        assert_eq!(self.sequences(), Vec::from_iter(sequences), "{:?}", self.assembler.counters());
        let is_right =
            |one: &Delivered| one.content.is_some() || !one.image.facts.missing.is_empty();
        assert!(self.delivered.iter().all(is_right));
    }

    fn next_slot(&mut self) -> Slot {
        self.slots_taken += 1;
        if self.has_slots { Slot::Taken(self.slots_taken) } else { Slot::None }
    }

    fn obey(&mut self, verdict: Verdict, offset: u32, payload: Payload) {
        match verdict {
            Verdict::Place(to) => {
                _ = self.slots.entry(to.slot).or_default().insert(offset, payload)
            }
            Verdict::Hold(cell) => _ = self.cells.insert(cell, payload),
            Verdict::Refuse(_) | Verdict::Wait => {}
        }
    }

    /// Takes the held packets and the outcomes. Returns whether there were held packets.
    fn collect(&mut self) -> bool {
        let had_held = self.assembler.has_held();
        loop {
            while let Some(outcome) = self.assembler.next_outcome() {
                let payloads = self.slots.remove(&outcome.slot).expect("a slot has one outcome");
                self.delivered.extend(outcome.image.map(|image| {
                    let content =
                        payloads.values().next().map(|payload| payload.0).filter(|content| {
                            payloads.len() == self.layout.width
                                && payloads
                                    .values()
                                    .all(|payload| *payload == (*content, image.source_sequence))
                        });
                    Delivered { image, content }
                }));
            }
            let slot = self.next_slot();
            let Some((cell, piece, verdict)) = self.assembler.next_held(|_| slot) else {
                return had_held;
            };
            self.obey(verdict, piece.offset, self.cells[&cell]);
        }
    }
}
