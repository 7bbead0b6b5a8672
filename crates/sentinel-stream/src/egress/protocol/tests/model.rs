//! Random histories of one producer and three receivers.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::link::{FakeLink, FakeSlot, Pool};
use super::{TIMEOUT, offer, request};
use crate::egress::protocol::{Dispatcher, Fault, Intake, Notice, Outcome, Overflow, Shelf};
use crate::egress::wire::{MemoryKind, Version};
use crate::{Facts, Record};

const RECEIVERS: usize = 3;
const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
enum Action {
    Generate {
        images: usize,
        gap: u64,
    },
    GenerateFailed,
    StepProducer,
    StepReceiver {
        who: usize,
        steps: usize,
    },
    /// Releases images from the middle of those that a receiver holds.
    Release {
        who: usize,
        from: usize,
        images: usize,
    },
    Connect(usize),
    Leave(usize),
    Kill(usize),
    /// The consumer cannot keep the images that it holds.
    Fail(usize),
    /// Time passes with one receiver stopped, while the stream goes on.
    Freeze {
        who: usize,
        ticks: u32,
    },
}

fn actions(mishaps: u32) -> impl Strategy<Value = Vec<Action>> {
    let who = || 0..RECEIVERS;
    let action = prop_oneof![
        20 => (1..20_usize, 0..2_u64).prop_map(|(images, gap)| Action::Generate { images, gap }),
        2 => Just(Action::GenerateFailed),
        20 => Just(Action::StepProducer),
        40 => (who(), 1..12_usize).prop_map(|(who, steps)| Action::StepReceiver { who, steps }),
        20 => (who(), 0..9_usize, 1..9_usize).prop_map(|(who, from, images)| Action::Release { who, from, images }),
        8 => who().prop_map(Action::Connect),
        1 => who().prop_map(Action::Leave),
        mishaps => who().prop_map(Action::Kill),
        mishaps => who().prop_map(Action::Fail),
        mishaps => (who(), 1..80_u32).prop_map(|(who, ticks)| Action::Freeze { who, ticks }),
    ];
    prop::collection::vec(action, 0..300)
}

/// Some of these need several headers.
fn record(sequence: u64) -> Record {
    let missing = (0..(sequence % 7).pow(3) as u32).map(|hole| 2 * hole..2 * hole + 1).collect();
    let facts = Facts { run: sequence / 9, arrival_ns: !sequence, source_time: None, missing };
    Record { sequence, source_sequence: sequence % 9, facts }
}

struct Receiver {
    version: Version,
    slots: usize,
    pool: Rc<Pool>,
    shelf: Shelf<FakeSlot>,
    intake: Option<Intake<FakeLink>>,
    held: Vec<FakeSlot>,
    last: Option<u64>,
    is_slow: Rc<Cell<bool>>,
}

struct World {
    now: Instant,
    pool: Rc<Pool>,
    producer: Dispatcher<FakeLink>,
    receivers: Vec<Receiver>,
    sequence: u64,
    received: BTreeSet<u64>,
    /// Those that a consumer was done with.
    kept: BTreeSet<u64>,
    /// Those that the producer was given.
    generated: BTreeSet<u64>,
    faults: Vec<Fault>,
}

impl World {
    fn new(overflow: Overflow, receivers: &[(Version, usize)]) -> Self {
        let receiver = |&(version, slots)| {
            let (pool, mut shelf) = (Pool::new(slots), Shelf::new(slots));
            std::iter::from_fn(|| pool.take(0)).for_each(|slot| shelf.put(slot));
            let (held, is_slow) = (Vec::new(), Rc::default());
            Receiver { version, slots, pool, shelf, intake: None, held, last: None, is_slow }
        };
        Self {
            now: Instant::now(),
            pool: Pool::new(48),
            producer: Dispatcher::new(offer(), overflow, false),
            receivers: receivers.iter().map(receiver).collect(),
            sequence: 0,
            received: BTreeSet::new(),
            kept: BTreeSet::new(),
            generated: BTreeSet::new(),
            faults: Vec::new(),
        }
    }

    fn apply(&mut self, action: Action) {
        self.now += Duration::from_micros(300);
        match action {
            Action::Generate { images, gap } => {
                self.sequence += gap;
                for _ in 0..images {
                    let Some(slot) = self.pool.take(self.sequence) else {
                        break;
                    };
                    self.producer.push(record(self.sequence), Some(slot));
                    self.generated.insert(self.sequence);
                    self.sequence += 1;
                }
            }
            Action::GenerateFailed => {
                self.producer.push(record(self.sequence), None);
                self.sequence += 1;
            }
            Action::StepProducer => {
                self.producer.step(self.now);
                self.producer.closed.clear();
                for notice in self.producer.notices.drain(..) {
                    if let Notice::Lost { fault, .. } = notice {
                        self.faults.push(fault);
                    }
                }
            }
            Action::StepReceiver { who, steps } => (0..steps).for_each(|_| self.step_receiver(who)),
            Action::Release { who, from, images } => {
                let Receiver { held, shelf, .. } = &mut self.receivers[who];
                let from = from % held.len().max(1);
                for slot in held.drain(from..held.len().min(from + images)) {
                    self.kept.insert(slot.content().get());
                    shelf.put(slot);
                }
            }
            Action::Connect(who) => self.connect(who),
            Action::Leave(who) => {
                let Receiver { intake, shelf, version, .. } = &mut self.receivers[who];
                // Where there is no way to ask, leaving is a mishap.
                if let Some(intake) = intake
                    && *version != Version::V1_0
                    && intake.terms().timeout_ms != 0
                {
                    intake.leave(shelf, self.now);
                }
            }
            Action::Kill(who) => {
                self.receivers[who].held.clear();
                self.disconnect(who);
            }
            Action::Fail(who) => {
                let Receiver { intake, shelf, held, .. } = &mut self.receivers[who];
                if let Some(intake) = intake {
                    held.clear();
                    intake.abort("the disk is full", shelf, self.now);
                }
            }
            Action::Freeze { who, ticks } => (0..ticks).for_each(|_| {
                self.apply(Action::Generate { images: 8, gap: 0 });
                self.tick(Some(who));
            }),
        }
    }

    fn connect(&mut self, who: usize) {
        let receiver = &mut self.receivers[who];
        let Receiver { version, slots, .. } = *receiver;
        if receiver.intake.is_none() && (receiver.shelf.held() == 0 || version != Version::V1_0) {
            let [mut ours, theirs] = FakeLink::pair();
            ours.is_slow = receiver.is_slow.clone();
            let (memory, terms) = (MemoryKind::Pinned, request(version, slots));
            let shelf = &mut receiver.shelf;
            receiver.intake =
                Some(Intake::new(ours, version, memory, terms, shelf, TIMEOUT, self.now));
            self.producer.connect(theirs, self.now);
        }
    }

    /// Ends a connection, and shelves the slots that it had in flight.
    fn disconnect(&mut self, who: usize) {
        let receiver = &mut self.receivers[who];
        receiver.intake = None;
        std::iter::from_fn(|| receiver.pool.take(0)).for_each(|slot| receiver.shelf.put(slot));
    }

    fn step_receiver(&mut self, who: usize) {
        let receiver = &mut self.receivers[who];
        let Some(intake) = &mut receiver.intake else {
            return;
        };
        match intake.step(&mut receiver.shelf, self.now) {
            Ok(Outcome::Arrived { records, slots, .. }) => {
                for (found, slot) in records.into_iter().zip(slots) {
                    let sequence = found.sequence;
                    match receiver.version {
                        Version::V1_2 => assert_eq!(found, record(sequence)),
                        _ => assert_eq!(found, Record::numbered(sequence)),
                    }
                    assert_eq!(slot.content().get(), sequence, "another image's pixels");
                    assert!(self.received.insert(sequence), "an image was delivered twice");
                    assert!(receiver.last.replace(sequence) < Some(sequence), "out of order");
                    receiver.held.push(slot);
                }
            }
            Ok(Outcome::Closed) => self.disconnect(who),
            Ok(_) => {}
            Err(fault) => {
                self.faults.push(fault);
                self.disconnect(who);
            }
        }
    }

    /// Lets a tick pass in which everyone but `frozen` keeps up.
    fn tick(&mut self, frozen: Option<usize>) {
        self.now += TICK;
        self.apply(Action::StepProducer);
        for who in (0..self.receivers.len()).filter(|&who| Some(who) != frozen) {
            self.apply(Action::Release { who, from: 0, images: usize::MAX });
            self.apply(Action::StepReceiver { who, steps: 200 });
        }
    }

    /// Ends the stream, and checks the books against what the receivers really got.
    fn settle(&mut self) {
        self.producer.finish();
        for _ in 0..200 {
            if self.producer.is_done() {
                break;
            }
            if self.producer.stats().receivers == 0 {
                self.connect(0);
            }
            self.tick(None);
        }
        assert!(self.producer.is_done() && self.pool.is_whole());
        let stats = self.producer.stats();
        assert_eq!(stats.generated, stats.delivered + stats.dropped + stats.unknown);
        assert_eq!(stats.admitted, stats.delivered + stats.unknown);
        assert!((stats.delivered..=stats.admitted).contains(&(self.kept.len() as u64)));
        if self.producer.overflow == Overflow::Wait {
            assert_eq!(stats.dropped, stats.failed);
            let named = &self.producer.unconfirmed;
            assert_eq!(named.count(), stats.unknown);
            // Older versions cannot say which images were released out of order.
            if self.receivers.iter().all(|receiver| receiver.version == Version::V1_2) {
                let mut lost = self.generated.difference(&self.kept);
                assert!(lost.all(|lost| named.ranges().iter().any(|range| range.contains(lost))));
            }
        }
        let misspoke = |fault: &&Fault| {
            matches!(fault, Fault::Malformed(_) | Fault::Violation(_) | Fault::Refused { .. })
        };
        assert!(self.faults.iter().find(misspoke).is_none(), "{:?}", self.faults);
    }
}

fn settings() -> impl Strategy<Value = (Overflow, Vec<(Version, usize)>)> {
    let version =
        prop_oneof![1 => Just(Version::V1_0), 1 => Just(Version::V1_1), 4 => Just(Version::V1_2)];
    let overflow = prop::sample::select(&[Overflow::Drop, Overflow::Wait]);
    (overflow, prop::collection::vec((version, 1..40_usize), RECEIVERS))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn without_mishaps_every_admitted_image_is_delivered((overflow, receivers) in settings(), actions in actions(0)) {
        let mut world = World::new(overflow, &receivers);
        actions.into_iter().for_each(|action| world.apply(action));
        world.settle();
        let stats = world.producer.stats();
        prop_assert_eq!((stats.unknown, stats.receivers_lost), (0, 0));
    }

    #[test]
    fn with_receivers_killed_and_frozen_the_books_still_balance((overflow, receivers) in settings(), actions in actions(2)) {
        let mut world = World::new(overflow, &receivers);
        actions.into_iter().for_each(|action| world.apply(action));
        world.settle();
    }
}

/// A world whose receivers have all been accepted.
fn connected(overflow: Overflow, receivers: &[(Version, usize)]) -> World {
    let mut world = World::new(overflow, receivers);
    (0..receivers.len()).for_each(|who| world.connect(who));
    world.tick(None);
    world
}

#[test]
fn without_credit_the_newest_images_are_dropped() {
    let mut world = connected(Overflow::Drop, &[(Version::V1_0, 4)]);
    world.apply(Action::Generate { images: 10, gap: 0 });
    world.settle();
    assert_eq!(Vec::from_iter(world.received), [0, 1, 2, 3]);
}

#[test]
fn a_frozen_receiver_has_no_more_slots_than_the_backlog() {
    let mut world = connected(Overflow::Drop, &[(Version::V1_2, 40)]);
    world.producer.backlog = 5;
    world.apply(Action::Freeze { who: 0, ticks: 10 });
    let stats = world.producer.stats();
    assert_eq!((stats.generated, stats.dropped), (80, 75));
}

#[test]
fn neighbours_share_a_message_from_version_1_1_on() {
    for (version, messages) in [(Version::V1_0, 16), (Version::V1_1, 4)] {
        let mut world = connected(Overflow::Wait, &[(version, 16)]);
        world.apply(Action::Generate { images: 16, gap: 0 });
        world.settle();
        assert_eq!(world.producer.stats().messages, messages);
    }
}

#[test]
fn receivers_with_credit_take_turns() {
    let mut world = connected(Overflow::Wait, &[(Version::V1_0, 2), (Version::V1_0, 30)]);
    world.apply(Action::Generate { images: 10, gap: 0 });
    world.tick(None);
    let held = |who: usize| world.receivers[who].held.len();
    assert_eq!((held(0), held(1)), (2, 8));
}

#[test]
fn a_frozen_receiver_is_dropped_at_the_deadline() {
    let ticks = TIMEOUT.div_duration_f32(TICK) as u32;
    for version in [Version::V1_0, Version::V1_1, Version::V1_2] {
        let mut world = connected(Overflow::Drop, &[(version, 4)]);
        world.apply(Action::Freeze { who: 0, ticks: ticks - 3 });
        assert_eq!(world.producer.stats().receivers, 1);
        world.apply(Action::Freeze { who: 0, ticks: 4 });
        let stats = world.producer.stats();
        assert_eq!((stats.receivers, stats.receivers_lost, stats.unknown), (0, 1, 4));
        assert!(world.pool.is_whole());
    }
}

/// Lets half a minute pass in which receiver 0 releases nothing.
fn hold(world: &mut World) {
    for _ in 0..300 {
        world.now += TICK;
        world.apply(Action::StepProducer);
        world.apply(Action::StepReceiver { who: 0, steps: 9 });
    }
}

#[test]
fn heartbeats_keep_a_quiet_stream_and_a_full_receiver_connected() {
    let mut world = connected(Overflow::Wait, &[(Version::V1_1, 1)]);
    world.apply(Action::Generate { images: 2, gap: 0 });
    hold(&mut world);
    assert!(world.faults.is_empty() && world.received.len() == 1, "{:?}", world.faults);
}

#[test]
fn a_message_may_take_any_time_while_it_advances() {
    let mut world = connected(Overflow::Wait, &[(Version::V1_2, 4)]);
    world.receivers[0].is_slow.set(true);
    world.apply(Action::Generate { images: 2, gap: 0 });
    hold(&mut world);
    assert!(world.received.is_empty());
    world.receivers[0].is_slow.set(false);
    world.settle();
    assert!(world.faults.is_empty() && world.kept.len() == 2, "{:?}", world.faults);
}

#[test]
fn the_end_waits_for_the_consumer_until_the_user_is_in_a_hurry() {
    let mut world = connected(Overflow::Wait, &[(Version::V1_2, 8)]);
    world.apply(Action::Generate { images: 6, gap: 0 });
    world.producer.finish();
    hold(&mut world);
    world.apply(Action::Release { who: 0, from: 2, images: 2 });
    hold(&mut world);
    assert!(!world.producer.is_done() && world.producer.stats().delivered == 2);

    world.producer.hurry();
    hold(&mut world);
    assert!(world.producer.is_done());
    assert_eq!(world.producer.unconfirmed.to_string(), "0-1, 4-5");
}

#[test]
fn a_receiver_that_fails_confirms_what_it_kept_and_says_why() {
    for version in [Version::V1_0, Version::V1_1, Version::V1_2] {
        let mut world = connected(Overflow::Wait, &[(version, 32)]);
        world.apply(Action::Generate { images: 6, gap: 0 });
        world.producer.finish();
        (0..2).for_each(|_| world.apply(Action::StepProducer));
        world.apply(Action::StepReceiver { who: 0, steps: 50 });
        world.apply(Action::Release { who: 0, from: 0, images: 2 });
        world.apply(Action::Fail(0));
        hold(&mut world);
        assert_eq!(world.producer.unconfirmed.to_string(), "2-5");
        let is_named = world.faults[0].to_string() == "it failed: the disk is full";
        assert_eq!(is_named, version == Version::V1_2);
    }
}
