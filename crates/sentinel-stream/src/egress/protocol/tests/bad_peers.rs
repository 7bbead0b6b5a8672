//! Peers that break the rules, played by hand against each machine.

use std::rc::Rc;
use std::time::Instant;

use sentinel_ucx::Event;

use super::link::{FakeLink, FakeSlot, Pool};
use super::{IMAGE_BYTES, IMAGES, TIMEOUT, offer, request};
use crate::Record;
use crate::egress::protocol::{Dispatcher, Intake, Link, Notice, Outcome, Overflow, Shelf};
use crate::egress::wire::Version::{V1_0, V1_1, V1_2};
use crate::egress::wire::{
    Body, CONTROL_ID, Control, DATA_ID, Data, MemoryKind, Reason, Terms, Version,
};

fn control(version: Version, epoch: u64, body: Body) -> Control {
    Control { version, epoch, memory: MemoryKind::Pinned, body }
}

fn hello(version: Version, terms: Terms) -> Control {
    control(version, 0, Body::Hello { nonce: 9, terms })
}

/// The last control message that has reached `link`.
fn last_control(link: &mut FakeLink) -> Control {
    let events = std::iter::from_fn(|| link.poll().ok().flatten());
    let controls = events.filter_map(|event| match event {
        Event::Message(message) => Control::decode(&message.header).ok(),
        _ => None,
    });
    controls.last().expect("an answer")
}

/// A producer and a hand-played receiver.
struct Producer {
    dispatcher: Dispatcher<FakeLink>,
    peer: FakeLink,
    now: Instant,
}

impl Producer {
    fn new(fail_stop: bool) -> Self {
        let ([ours, peer], now) = (FakeLink::pair(), Instant::now());
        let mut dispatcher = Dispatcher::new(offer(), Overflow::Wait, fail_stop);
        dispatcher.connect(ours, now);
        Self { dispatcher, peer, now }
    }

    fn answer(&mut self, header: &[u8]) -> Control {
        self.peer.send(CONTROL_ID, header, Vec::new());
        self.dispatcher.step(self.now);
        last_control(&mut self.peer)
    }

    /// Lets the deadline pass, checks that the connection is gone, and says why it is.
    fn complaint(&mut self) -> String {
        self.dispatcher.step(self.now + TIMEOUT);
        assert_eq!(self.dispatcher.closed.drain(..).count(), 1);
        match self.dispatcher.notices.last() {
            Some(Notice::Lost { fault, .. }) => fault.to_string(),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_hello_that_does_not_fit_is_rejected_with_its_reason() {
    let (old, new) = (request(V1_0, 4), request(V1_1, 4));
    let on_device = |hello| Control { memory: MemoryKind::Device, ..hello };
    for (hello, expected) in [
        (hello(V1_0, Terms { images: 0, ..old }), Reason::Mismatch),
        (hello(V1_0, Terms { images: IMAGES + 1, ..old }), Reason::Mismatch),
        (hello(V1_0, Terms { image_bytes: 2, ..old }), Reason::Mismatch),
        (on_device(hello(V1_0, old)), Reason::Mismatch),
        (Control { epoch: 1, ..hello(V1_0, old) }, Reason::Mismatch),
        (hello(V1_0, Terms { slots: 0, ..old }), Reason::TooManySlots),
        (hello(V1_1, Terms { slots: u32::MAX, ..new }), Reason::TooManySlots),
        (hello(V1_1, Terms { width: 128, height: 512, ..new }), Reason::Mismatch),
        (hello(V1_1, Terms { held: 5, ..new }), Reason::Mismatch),
        (control(V1_1, 0, Body::Leave), Reason::Violation),
    ] {
        let mut producer = Producer::new(true);
        let answer = producer.answer(&hello.encode());
        assert!(
            matches!(answer.body, Body::Reject { reason, .. } if reason == expected),
            "{hello:?}"
        );
        assert_eq!((answer.version, answer.epoch), (hello.version, 0));
        producer.complaint();
        assert!(producer.dispatcher.failure.is_none(), "a stranger cannot stop the stream");
    }
    let answer = Producer::new(false).answer(&on_device(hello(V1_1, new)).encode());
    assert!(matches!(answer.body, Body::Accept { nonce: 9, .. }));
}

#[test]
fn a_peer_that_says_nothing_or_nonsense_is_dropped() {
    assert_eq!(Producer::new(false).complaint(), "the peer was silent for 5s");

    let mut producer = Producer::new(false);
    assert_eq!(producer.answer(b"GET / HTTP/1.1").version, V1_0);
    assert_eq!(producer.complaint(), "the peer sent a header with a wrong magic number");
}

#[test]
fn a_receiver_that_breaks_the_rules_costs_no_slot() {
    let credit = |released, delivered| Body::Credit { released, delivered, first: 0 };
    for (version, stale, body, complaint) in [
        (V1_1, 0, credit(3, 3), "more credit than it has"),
        (V1_1, 0, credit(2, 1), "more credit than it has"),
        (V1_1, 1, credit(0, 0), "a message of a stale epoch"),
        (V1_0, 0, credit(0, 0), "a message of another version than its session's"),
        (V1_1, 0, Body::EosAck { delivered: 2 }, "a control message out of turn"),
    ] {
        let (mut producer, pool) = (Producer::new(true), Pool::new(3));
        (0..3).for_each(|sequence| {
            producer.dispatcher.push(Record::numbered(sequence), pool.take(sequence))
        });
        let epoch = producer.answer(&hello(V1_1, request(V1_1, 2)).encode()).epoch;
        let answer = producer.answer(&control(version, epoch ^ stale, body).encode());
        assert!(matches!(answer.body, Body::Reject { reason: Reason::Violation, .. }));
        assert_eq!(producer.complaint(), format!("the peer sent {complaint}"));

        let stats = producer.dispatcher.stats();
        assert_eq!((stats.unknown, stats.dropped), (2, 1));
        assert!(pool.is_whole() && producer.dispatcher.failure.is_some());
    }
}

#[test]
fn an_image_cannot_be_confirmed_twice() {
    let (mut producer, pool) = (Producer::new(true), Pool::new(2));
    (0..2).for_each(|sequence| {
        producer.dispatcher.push(Record::numbered(sequence), pool.take(sequence))
    });
    let epoch = producer.answer(&hello(V1_2, request(V1_2, 2)).encode()).epoch;
    let credit = |count| Body::Credit { released: count, delivered: count, first: 1 };
    producer.peer.send(CONTROL_ID, &control(V1_2, epoch, credit(1)).encode(), Vec::new());
    producer.answer(&control(V1_2, epoch, credit(2)).encode());
    assert!(producer.complaint().ends_with("an image that it does not hold"));
    assert_eq!(producer.dispatcher.unconfirmed.to_string(), "0");
}

/// An accepted receiver of two slots and a hand-played producer.
struct Receiver {
    intake: Intake<FakeLink>,
    shelf: Shelf<FakeSlot>,
    peer: FakeLink,
    pool: Rc<Pool>,
    now: Instant,
}

const EPOCH: u64 = 7;
const FIRST: Data = Data {
    version: V1_0,
    epoch: EPOCH,
    sequence: 5,
    ordinal: 0,
    origin: 0,
    bytes: IMAGE_BYTES as u32,
    facts: &[],
};

impl Receiver {
    fn new(nonce_error: u64) -> Self {
        let ([ours, mut peer], now) = (FakeLink::pair(), Instant::now());
        let (pool, mut shelf) = (Pool::new(8), Shelf::new(2));
        (0..2).for_each(|index| shelf.put(pool.take(index).unwrap()));
        let (memory, terms) = (MemoryKind::Pinned, request(V1_0, 2));
        let intake = Intake::new(ours, V1_0, memory, terms, &mut shelf, TIMEOUT, now);
        let Body::Hello { nonce, terms } = last_control(&mut peer).body else { panic!("no HELLO") };
        let accept = Body::Accept { nonce: nonce ^ nonce_error, terms };
        peer.send(CONTROL_ID, &control(V1_0, EPOCH, accept).encode(), Vec::new());
        Self { intake, shelf, peer, pool, now }
    }

    fn send(&mut self, data: Data, images: usize) {
        let payload = (0..images).map(|_| self.pool.take(0).unwrap()).collect();
        self.peer.send(DATA_ID, &data.encode(), payload);
    }

    fn complaint(&mut self) -> String {
        loop {
            match self.intake.step(&mut self.shelf, self.now) {
                Ok(Outcome::Idle) => panic!("it was accepted"),
                Ok(_) => {}
                Err(fault) => return fault.to_string(),
            }
        }
    }
}

#[test]
fn a_bad_image_is_refused_before_it_takes_a_slot() {
    let second = Data { sequence: 6, ordinal: 1, ..FIRST };
    for (data, images, complaint) in [
        (Data { epoch: 8, ..second }, 1, "a message of a stale epoch"),
        (second, 0, "an image without rendezvous"),
        (second, 2, "an image of the wrong length"),
        (Data { bytes: 2 * second.bytes, ..second }, 2, "an image of the wrong length"),
        (Data { ordinal: 2, ..second }, 1, "an admission ordinal out of order"),
        (Data { sequence: 5, ..second }, 1, "a sequence number out of order or range"),
        (Data { sequence: IMAGES, ..second }, 1, "a sequence number out of order or range"),
        (Data { sequence: u64::MAX, ..second }, 1, "a sequence number out of order or range"),
    ] {
        let mut receiver = Receiver::new(0);
        receiver.send(FIRST, 1);
        receiver.send(data, images);
        assert_eq!(receiver.complaint(), format!("the peer sent {complaint}"));
        assert_eq!(receiver.shelf.held(), 1);
    }
}

#[test]
fn a_producer_that_overruns_or_miscounts_is_refused() {
    let mut receiver = Receiver::new(0);
    (0..3).for_each(|i| receiver.send(Data { sequence: i, ordinal: i, ..FIRST }, 1));
    assert_eq!(receiver.complaint(), "the peer sent an image without credit");

    for (generated, admitted, dropped) in [(9, 1, 8), (IMAGES, 1, 1), (IMAGES, 0, IMAGES)] {
        let mut receiver = Receiver::new(0);
        receiver.send(FIRST, 1);
        let eos = control(V1_0, EPOCH, Body::Eos { generated, admitted, dropped });
        receiver.peer.send(CONTROL_ID, &eos.encode(), Vec::new());
        assert_eq!(receiver.complaint(), "the peer sent an EOS with the wrong counts");
    }

    assert_eq!(
        Receiver::new(1).complaint(),
        "the peer sent an ACCEPT that does not match the HELLO"
    );
}
