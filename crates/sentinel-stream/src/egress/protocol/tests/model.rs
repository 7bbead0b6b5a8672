//! Random histories of one producer and three receivers.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::link::{FakeLink, FakeSlot, Pool};
use super::{TIMEOUT, offer, request};
use crate::egress::protocol::{Dispatcher, Fault, Intake, Notice, Outcome, Overflow, Shelf};
use crate::egress::wire::{MemoryKind, Terms, Version};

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
        mishaps => (who(), 1..80_u32).prop_map(|(who, ticks)| Action::Freeze { who, ticks }),
    ];
    prop::collection::vec(action, 0..300)
}

struct Receiver {
    version: Version,
    slots: usize,
    pool: Rc<Pool>,
    shelf: Shelf<FakeSlot>,
    intake: Option<Intake<FakeLink>>,
    held: Vec<FakeSlot>,
    last: Option<u64>,
}

struct World {
    now: Instant,
    pool: Rc<Pool>,
    producer: Dispatcher<FakeLink>,
    receivers: Vec<Receiver>,
    sequence: u64,
    received: BTreeSet<u64>,
    faults: Vec<Fault>,
}

impl World {
    fn new(overflow: Overflow, receivers: &[(Version, usize)]) -> Self {
        let receiver = |&(version, slots)| {
            let (pool, mut shelf) = (Pool::new(slots), Shelf::new(slots));
            std::iter::from_fn(|| pool.take(0)).for_each(|slot| shelf.put(slot));
            Receiver { version, slots, pool, shelf, intake: None, held: Vec::new(), last: None }
        };
        Self {
            now: Instant::now(),
            pool: Pool::new(48),
            producer: Dispatcher::new(offer(), overflow, false),
            receivers: receivers.iter().map(receiver).collect(),
            sequence: 0,
            received: BTreeSet::new(),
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
                    self.producer.push(self.sequence, Some(slot));
                    self.sequence += 1;
                }
            }
            Action::GenerateFailed => {
                self.producer.push(self.sequence, None);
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
                held.drain(from..held.len().min(from + images)).for_each(|slot| shelf.put(slot));
            }
            Action::Connect(who) => self.connect(who),
            Action::Leave(who) => {
                self.receivers[who].intake.as_mut().map(|intake| intake.leave(self.now));
            }
            Action::Kill(who) => self.disconnect(who),
            Action::Freeze { who, ticks } => (0..ticks).for_each(|_| {
                self.apply(Action::Generate { images: 8, gap: 0 });
                self.tick(Some(who));
            }),
        }
    }

    fn connect(&mut self, who: usize) {
        let receiver = &mut self.receivers[who];
        let held = receiver.shelf.held() as u32;
        if receiver.intake.is_none() && (held == 0 || receiver.version == Version::V1_1) {
            let [ours, theirs] = FakeLink::pair();
            let terms = Terms { held, ..request(receiver.version, receiver.slots) };
            let intake =
                Intake::new(ours, receiver.version, MemoryKind::Pinned, terms, TIMEOUT, self.now);
            receiver.intake = Some(intake);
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
            Ok(Outcome::Delivered { sequence, slots }) => {
                for (sequence, slot) in (sequence..).zip(slots) {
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
        assert!((stats.delivered..=stats.admitted).contains(&(self.received.len() as u64)));
        if self.producer.overflow == Overflow::Wait {
            assert_eq!(stats.dropped, stats.failed);
        }
        let misspoke = |fault: &&Fault| {
            matches!(fault, Fault::Malformed(_) | Fault::Violation(_) | Fault::Refused { .. })
        };
        assert!(self.faults.iter().find(misspoke).is_none(), "{:?}", self.faults);
    }
}

fn settings() -> impl Strategy<Value = (Overflow, Vec<(Version, usize)>)> {
    let version = prop::sample::select(&[Version::V1_0, Version::V1_1, Version::V1_1]);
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
fn neighbours_share_a_message_only_in_version_1_1() {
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
    for version in [Version::V1_0, Version::V1_1] {
        let mut world = connected(Overflow::Drop, &[(version, 4)]);
        world.apply(Action::Freeze { who: 0, ticks: ticks - 3 });
        assert_eq!(world.producer.stats().receivers, 1);
        world.apply(Action::Freeze { who: 0, ticks: 4 });
        let stats = world.producer.stats();
        assert_eq!((stats.receivers, stats.receivers_lost, stats.unknown), (0, 1, 4));
        assert!(world.pool.is_whole());
    }
}

#[test]
fn heartbeats_keep_a_quiet_stream_and_a_full_receiver_connected() {
    let mut world = connected(Overflow::Wait, &[(Version::V1_1, 1)]);
    world.apply(Action::Generate { images: 2, gap: 0 });
    for _ in 0..300 {
        world.now += TICK;
        world.apply(Action::StepProducer);
        world.apply(Action::StepReceiver { who: 0, steps: 9 });
    }
    assert!(world.faults.is_empty() && world.received.len() == 1, "{:?}", world.faults);
}
