//! The receiver's thread: it connects, steps the intake, and takes released slots back.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sentinel_ucx::{Peers, Region};

use super::image::Return;
use super::{ReceiverConfig, ReceiverStats};
use crate::Record;
use crate::egress::pace::{Pace, poll_for};
use crate::egress::protocol::{Intake, Outcome, Shelf, terms_for};
use crate::egress::slot::{Busy, Connection, Idle, MESSAGE_IDS, memory_kind, register};
use crate::egress::wire::Terms;
use crate::egress::{Error, Fault, MAX_BATCH_BYTES, Notice, Peer, Sequences, Version};
use crate::slots::{Lease, SlotPool};

/// The shortest and the longest pause between tries to connect.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

#[derive(Default)]
pub(super) struct Shared {
    pub stats: Mutex<ReceiverStats>,
    pub leaving: AtomicBool,
    /// The receiver has gone, so the images that outlive it are not waited for.
    pub dropped: AtomicBool,
}

/// An image's record and slot, or the error that ends the stream.
pub(super) type Delivery = Result<(Record, Lease), Box<Error>>;

pub(super) struct Driver {
    config: ReceiverConfig,
    pool: SlotPool,
    region: Region,
    shelf: Shelf<Idle>,
    /// Dropped to end the stream.
    deliveries: Option<rtrb::Producer<Delivery>>,
    returns: rtrb::Consumer<Return>,
    /// Returned slots whose GPU work is not known to be done.
    busy: VecDeque<Busy>,
    /// The position in `busy` that was last tried out of turn.
    probe: usize,
    shared: Arc<Shared>,
    stats: ReceiverStats,
    /// Why the consumer gave up.
    failure: Option<String>,
    /// What the last session's producer called itself; 0 before protocol 1.2.
    producer: u64,
    /// The run that this producer's first has here, and that of the last image.
    first_run: u64,
    last_run: Option<u64>,
    next_sequence: u64,
    first_transfer: Option<Instant>,
}

impl Driver {
    pub fn new(
        pool: SlotPool,
        config: ReceiverConfig,
        deliveries: rtrb::Producer<Delivery>,
        returns: rtrb::Consumer<Return>,
        shared: Arc<Shared>,
    ) -> Result<Self, Error> {
        let peers =
            Peers { ipv6: config.address.is_ipv6(), stock: config.version == Version::V1_0 };
        Ok(Self {
            region: register(&pool, peers)?,
            shelf: Shelf::new(config.slots),
            config,
            pool,
            deliveries: Some(deliveries),
            returns,
            busy: VecDeque::new(),
            probe: 0,
            shared,
            stats: ReceiverStats::default(),
            failure: None,
            producer: 0,
            first_run: 0,
            last_run: None,
            next_sequence: 0,
            first_transfer: None,
        })
    }

    pub fn run(mut self, mut log: impl FnMut(Notice)) {
        let ending = self.receive(&mut log);
        if let Err(error) = self.failure.take().map(Error::GaveUp).map_or(ending, Err) {
            self.hand_over(Err(error.into()));
        }
    }

    fn hand_over(&mut self, delivery: Delivery) {
        if let Some(deliveries) = &mut self.deliveries {
            deliveries.push(delivery).expect("there is room for every slot and an error");
        }
    }

    fn is_leaving(&self) -> bool {
        self.shared.leaving.load(Ordering::Relaxed)
    }

    /// Runs sessions until the stream ends.
    fn receive(&mut self, log: &mut impl FnMut(Notice)) -> Result<(), Error> {
        let address = self.config.address;
        let mut alone_since = Instant::now();
        while !self.is_leaving() && self.failure.is_none() {
            // The pool has the slots that a failed connection had in flight; at first, all.
            let free = std::iter::from_fn(|| self.pool.take(0));
            self.busy.extend(free.map(|slot| Busy::new(slot, None)));
            self.reclaim();

            // Version 1.0 cannot say that some slots are still taken.
            if self.config.version != Version::V1_0 || self.shelf.held() == 0 {
                let connections = self.stats.connections;
                let Err(fault) = self.session(log) else { break };
                let may_pass = !matches!(
                    fault,
                    Fault::Malformed(_) | Fault::Violation(_) | Fault::Refused { .. }
                );
                if self.stats.connections == connections {
                    if !may_pass || alone_since.elapsed() >= self.config.patience {
                        return Err(Error::Connect { address, fault });
                    }
                } else if may_pass && self.config.reconnect {
                    let unknown = Sequences::default();
                    log(Notice::Lost { peer: Peer(Some(address)), fault, unknown });
                    alone_since = Instant::now();
                } else {
                    return Err(Error::ProducerLost(fault));
                }
            }
            let pause = (alone_since.elapsed() / 4).clamp(PAUSES[0], PAUSES[1]);
            poll_for(pause, || self.is_leaving().then_some(()));
        }
        Ok(())
    }

    fn terms(&self) -> Terms {
        let ReceiverConfig { shape, slots, images, .. } = self.config;
        Terms {
            images: images.unwrap_or(0),
            slots: slots as u32,
            // Room for four messages keeps the link busy while images are being used.
            batch: (MAX_BATCH_BYTES / shape.bytes()).min(slots / 4).max(1) as u32,
            ..terms_for(shape)
        }
    }

    fn session(&mut self, log: &mut impl FnMut(Notice)) -> Result<(), Fault> {
        let ReceiverConfig { address, version, timeout, .. } = self.config;
        let link = Connection::connect(&self.region, address, &MESSAGE_IDS)?;
        let (memory, terms, now) = (memory_kind(&self.pool), self.terms(), Instant::now());
        let mut intake = Intake::new(link, version, memory, terms, &mut self.shelf, timeout, now);
        let mut pace = Pace::new();
        loop {
            // Read first, so that a failure that came before it is seen too.
            let is_dropped = self.shared.dropped.load(Ordering::Acquire);
            let reclaimed = self.reclaim();
            let now = Instant::now();
            if let Some(cause) = self.failure.clone() {
                // The images that were kept before the failure are still to be confirmed.
                poll_for(timeout / 10, || (!self.reclaim() && self.busy.is_empty()).then_some(()));
                self.busy.clear();
                intake.abort(&cause, &mut self.shelf, now);
            } else if is_dropped {
                intake.acknowledge(now);
            } else if self.is_leaving() {
                intake.leave(&mut self.shelf, now);
            }
            let outcome = intake.step(&mut self.shelf, now)?;
            if intake.is_receiving() {
                self.first_transfer.get_or_insert(now);
            }
            pace.rest(reclaimed || !matches!(outcome, Outcome::Idle), intake.is_receiving(), now);
            match outcome {
                Outcome::Idle | Outcome::Busy => continue,
                Outcome::Closed => return Ok(()),
                Outcome::Connected(notice) => {
                    let producer = std::mem::replace(&mut self.producer, intake.terms().producer);
                    if self.stats.connections > 0 && producer != self.producer {
                        self.restart();
                    }
                    self.stats.connections += 1;
                    self.publish();
                    log(notice);
                }
                Outcome::Arrived { origin, records, slots } => {
                    self.next_sequence = self.next_sequence.max(origin);
                    self.deliver(records, slots, now);
                }
                Outcome::Ended { end } => {
                    self.skip_to(end);
                    self.publish();
                    self.deliveries = None;
                }
            }
        }
    }

    /// Shelves returned slots whose GPU work is over, and says whether there were any.
    fn reclaim(&mut self) -> bool {
        while let Ok(returned) = self.returns.pop() {
            match returned {
                Return::Kept(slot) => self.busy.push_back(slot),
                Return::Failed(cause) => _ = self.failure.get_or_insert(cause),
            }
        }
        let waiting = self.busy.len();
        // Work mostly ends in order, so take from the front. Then look at one slot further back,
        // another each time, so that slow work does not hold up the credit of the rest.
        while self.reclaim_at(0) {}
        if self.busy.len() > 1 {
            self.probe = self.probe % (self.busy.len() - 1) + 1;
            while self.reclaim_at(self.probe) {}
        }
        self.busy.len() < waiting
    }

    fn reclaim_at(&mut self, position: usize) -> bool {
        let settled = self.busy.get_mut(position).and_then(Busy::settle);
        let Some((slot, _)) = settled else {
            return false;
        };
        self.busy.remove(position);
        self.shelf.put(slot);
        true
    }

    fn deliver(&mut self, mut records: Vec<Record>, slots: Vec<Idle>, now: Instant) {
        self.skip_to(records[0].sequence);
        for Record { facts, .. } in &mut records {
            facts.run = facts.run.saturating_add(self.first_run);
            let before = self.last_run.replace(facts.run);
            self.stats.restarts += u64::from(before.is_some_and(|before| before != facts.run));
        }
        self.next_sequence += slots.len() as u64;
        self.stats.images += slots.len() as u64;
        self.stats.messages += 1;
        self.stats.seconds = (now - self.first_transfer.unwrap_or(now)).as_secs_f64();
        self.publish();
        for (record, slot) in records.into_iter().zip(slots) {
            self.hand_over(Ok((record, slot.into_lease())));
        }
    }

    fn skip_to(&mut self, sequence: u64) {
        // Before protocol 1.2, this is the only sign that the producer is another.
        if sequence < self.next_sequence {
            self.restart();
        }
        self.stats.gaps += sequence - self.next_sequence;
        self.next_sequence = sequence;
    }

    fn restart(&mut self) {
        self.first_run = self.last_run.map_or(0, |run| run.saturating_add(1));
        self.next_sequence = 0;
    }

    fn publish(&self) {
        *self.shared.stats.lock().unwrap() = self.stats;
    }
}
