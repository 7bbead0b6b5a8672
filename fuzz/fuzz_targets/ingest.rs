//! Any frames of any format, at any times: nothing panics, every packet is counted, and no image
//! comes out with a byte that nobody sent.

#![no_main]

use std::collections::BTreeMap;
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use sentinel_stream::assembly::{Arrival, Assembler, Choice, Rules, Slot, Verdict};
use sentinel_stream::format::{
    Detector, Format, Gvsp, Layout, MAX_HEADER_BYTES, Piece, Sls, Stamp, recognise,
};
use sentinel_stream::wire::{Checksum, Datagram, Link, MacAddress, Route};
use sentinel_stream::{Encoding, Geometry};

#[derive(Arbitrary, Debug)]
struct Case {
    format: u8,
    window: u8,
    keeps_incomplete: bool,
    events: Vec<Event>,
}

#[derive(Arbitrary, Debug)]
enum Event {
    /// Raw bytes, from the Ethernet header on.
    Frame(Vec<u8>),
    /// Sound packets, which random bytes would never be, perhaps with one byte of the first replaced.
    Packets {
        host: bool,
        epoch: u8,
        first: u64,
        count: u8,
        damage: Option<(u8, u8)>,
    },
    Pause(u8),
}

/// A format to send, and the same one as a receiver has it at the start.
fn formats(choice: u8) -> (Box<dyn Format>, Box<dyn Format>) {
    let (flag, encoding) = (choice & 4 != 0, Encoding::ALL[usize::from(choice >> 3) % 6]);
    match choice % 4 {
        0 | 1 => {
            let geometry = Geometry::encoded((5, 2), encoding, 8, Some(2)).unwrap();
            (Box::new(geometry), Box::new(geometry))
        }
        2 => {
            let unknown = Sls { two_ports: flag, rows: Some(16), ..Sls::default() };
            (Box::new(Sls { detector: Some(Detector::Moench), ..unknown }), Box::new(unknown))
        }
        _ => (Box::new(Gvsp::new((5, 2), encoding, 8, flag).unwrap()), Box::new(Gvsp::default())),
    }
}

/// The frames of a case, each with its time.
fn frames(events: &[Event], sender: &dyn Format) -> Vec<(u64, Vec<u8>)> {
    let (mut frames, mut now, packets) = (Vec::new(), 0, sender.packets_per_image() as u64);
    for event in events {
        match *event {
            Event::Frame(ref frame) => frames.push((now, frame.clone())),
            Event::Pause(millis) => now += u64::from(millis) * 1_000_000,
            Event::Packets { host, epoch, first, count, mut damage } => {
                for number in (first >> 1..).take(usize::from(count % 40)) {
                    let stamp =
                        Stamp { epoch: (epoch % 4).into(), number: number / packets, time_ns: now };
                    let mut header = [0; MAX_HEADER_BYTES];
                    let cut = sender.write(&stamp, (number % packets) as usize, &mut header);
                    let mut route = Route::default().port(cut.second_port);
                    route.from.set_ip([192, 0, 2, host.into()].into());
                    let mut frame =
                        route.headers(MacAddress::default(), cut.header + cut.bytes.len());
                    frame.extend(&header[..cut.header]);
                    frame.resize(frame.len() + cut.bytes.len(), 0);
                    if let Some((index, byte)) = damage.take()
                        && let Some(place) = frame.get_mut(usize::from(index))
                    {
                        *place = byte;
                    }
                    frames.push((now, frame));
                }
            }
        }
    }
    frames
}

/// What the assembler has put in each slot, to hold against what it says.
struct Slots {
    layout: Layout,
    placed: BTreeMap<usize, Vec<Piece>>,
    taken: usize,
    latest: Option<u64>,
}

impl Slots {
    fn take(&mut self) -> Slot {
        self.taken += 1;
        Slot::Taken(self.taken)
    }

    fn obey(&mut self, verdict: Verdict, piece: Piece) {
        if let Verdict::Place(placement) = verdict {
            assert!((piece.offset + piece.len) as usize <= self.layout.bytes());
            self.placed.entry(placement.slot).or_default().push(piece);
        }
    }

    fn collect(&mut self, assembler: &mut Assembler) {
        while let Some((_, piece, verdict)) = assembler.next_held(|_| self.take()) {
            self.obey(verdict, piece);
        }
        while let Some(outcome) = assembler.next_outcome() {
            let mut pieces = self.placed.remove(&outcome.slot).expect("a slot has one outcome");
            let Some(image) = outcome.image else { continue };
            assert!(self.latest.replace(image.sequence) < Some(image.sequence));
            let id = |piece: &Piece| piece.image % self.layout.wrap.unwrap_or(u64::MAX);
            assert!(
                pieces
                    .iter()
                    .all(|piece| (piece.epoch, id(piece)) == (image.epoch, id(&pieces[0])))
            );
            pieces.sort_by_key(|piece| piece.offset);
            let covered = pieces.iter().fold(0, |end, piece| match piece.offset <= end {
                true => end.max(piece.offset + piece.len),
                false => end,
            });
            assert_eq!(covered as usize == self.layout.bytes(), image.facts.missing.is_empty());
        }
    }
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let (sender, mut format) = formats(case.format);
    let frames = frames(&case.events, &*sender);
    let found = Vec::from_iter(frames.iter().filter_map(|(time, frame)| {
        Some((
            *time,
            Datagram::in_frame(frame, Link::ETHERNET, Checksum::Unchecked, |_| true).ok()?,
        ))
    }));
    let datagrams = Vec::from_iter(found.iter().map(|(_, (_, datagram))| *datagram));
    if let Some(&first) = datagrams.first() {
        _ = (recognise(first), format.explain(first));
    }
    let Some(layout) = format.learn(&datagrams).ok().and(format.layout()) else { return };

    let window = usize::from(case.window % 40) + 1;
    let (timeout, keeps_incomplete) = (Duration::from_millis(100), case.keeps_incomplete);
    let rules = Rules {
        window,
        timeout,
        cells: 48,
        keeps_incomplete,
        images: None,
        choice: Choice::default(),
    };
    let mut assembler = Assembler::new(layout, rules);
    let mut slots = Slots { layout, placed: BTreeMap::new(), taken: 0, latest: None };
    for &(time, (flow, datagram)) in &found {
        let piece = match format.parse(datagram) {
            Ok(piece) => piece,
            Err(cause) => {
                _ = (assembler.refuse(Some(&flow), cause), format.explain(datagram));
                continue;
            }
        };
        assert!((piece.header + piece.len) as usize <= datagram.sent_len);
        let mut verdict = Verdict::Wait;
        while verdict == Verdict::Wait {
            verdict =
                assembler.offer(&Arrival { flow, piece, time, arrival_ns: time }, |_| slots.take());
            slots.obey(verdict, piece);
            slots.collect(&mut assembler);
        }
        assert!(slots.placed.len() <= window);
    }
    while !assembler.is_finished() {
        assembler.finish();
        slots.collect(&mut assembler);
    }
    assert!(slots.placed.is_empty());
    assert_eq!(assembler.counters().packets.received(), found.len() as u64);
});
