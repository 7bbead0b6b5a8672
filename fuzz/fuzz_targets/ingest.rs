//! Any frames and headers, at any times: nothing panics, and no wrong image comes out.

#![no_main]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use sentinel_stream::Geometry;
use sentinel_stream::assembly::{Assembler, Rules};
use sentinel_stream::wire::{DEFAULT_PORT, Datagram, Header, Link, MacAddress, Route};

#[derive(Arbitrary, Debug)]
enum Event {
    /// Raw bytes, from the Ethernet header on.
    Frame(Vec<u8>),
    /// A sound packet, which random bytes would never be, perhaps with one byte replaced.
    Packet {
        epoch: u8,
        batch: u32,
        slot: u8,
        damage: Option<(u8, u8)>,
    },
    Pause(u8),
}

const FRAGMENTS: usize = 2;

/// What the assembler has been given for each slot, to hold against what it says.
#[derive(Default)]
struct Ledger {
    slots: BTreeMap<usize, (u64, BTreeSet<usize>)>,
    taken: usize,
    accepted: u64,
    delivered: u64,
    latest: Option<u64>,
}

impl Ledger {
    fn offer(&mut self, assembler: &mut Assembler, frame: &[u8], now: Duration) -> Option<()> {
        let datagram = Datagram::in_frame(frame, Link::ETHERNET, DEFAULT_PORT).ok()?;
        let header = Header::parse(datagram.captured, datagram.sent_len).ok()?;
        let take_slot = |sequence| {
            self.taken += 1;
            self.slots.insert(self.taken, (sequence, BTreeSet::new()));
            Some(self.taken)
        };
        let captured = datagram.captured.len() - Header::BYTES;
        let placement = assembler.accept(&header, captured, now, take_slot).ok()?;
        let (_, fragments) = self.slots.get_mut(&placement.slot).expect("a slot that is open");
        assert!(placement.fragment < FRAGMENTS && fragments.insert(placement.fragment));
        self.accepted += 1;
        Some(())
    }

    fn collect(&mut self, assembler: &mut Assembler) {
        while let Some(outcome) = assembler.next_outcome() {
            let (sequence, fragments) =
                self.slots.remove(&outcome.slot).expect("one outcome a slot");
            assert_eq!(outcome.complete.is_some(), fragments.len() == FRAGMENTS);
            if let Some(id) = outcome.complete {
                assert_eq!(id.source_sequence, sequence);
                assert!(self.latest.replace(id.sequence) < Some(id.sequence));
                self.delivered += 1;
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Event>)| {
    let (window, events) = input;
    let geometry = Geometry::new(FRAGMENTS, 1, 2, Some(2)).unwrap();
    let window = usize::from(window % 8) + 1;
    let rules = Rules { window, timeout: Duration::from_millis(100), epoch: None };
    let mut assembler = Assembler::new(geometry, rules);
    let (mut ledger, mut now) = (Ledger::default(), Duration::ZERO);

    for event in events {
        match event {
            Event::Frame(frame) => _ = ledger.offer(&mut assembler, &frame, now),
            Event::Packet { epoch, batch, slot, damage } => {
                let (epoch, slot) = (u64::from(epoch % 20), u16::from(slot % 5));
                let header = Header { epoch, batch, slot, fragments_per_batch: 4, payload_len: 2 };
                let framing = Route::default().headers(MacAddress::default(), Header::BYTES + 2);
                let mut frame = [&framing[..], &header.to_bytes(), &[0; 2]].concat();
                if let Some((index, byte)) = damage
                    && let Some(place) = frame.get_mut(usize::from(index))
                {
                    *place = byte;
                }
                ledger.offer(&mut assembler, &frame, now);
            }
            Event::Pause(millis) => {
                now += Duration::from_millis(millis.into());
                assembler.expire(now);
            }
        }
        ledger.collect(&mut assembler);
        assert!(ledger.slots.len() <= window);
    }
    assembler.finish();
    ledger.collect(&mut assembler);
    assert!(ledger.slots.is_empty());
    assert_eq!(ledger.accepted, ledger.delivered * FRAGMENTS as u64 + assembler.wasted_packets());
});
