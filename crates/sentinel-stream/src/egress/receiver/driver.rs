//! The receiver's thread: it connects, steps the intake, and takes released slots back.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use sentinel_ucx::Region;

use super::{ReceiverConfig, ReceiverStats};
use crate::egress::pace::{Pace, poll_for};
use crate::egress::protocol::{Intake, Outcome, Shelf, terms_for};
use crate::egress::slot::{Busy, Connection, Idle, MESSAGE_IDS, memory_kind, register};
use crate::egress::wire::Terms;
use crate::egress::{Error, Fault, MAX_BATCH_BYTES, Notice, Peer, Version};
use crate::slots::{Lease, SlotPool};

/// The shortest and the longest pause between tries to connect.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(1)];

#[derive(Default)]
pub(super) struct Shared {
    pub stats: Mutex<ReceiverStats>,
    pub leaving: AtomicBool,
}

/// An image's sequence number and slot, or the error that ends the stream.
pub(super) type Delivery = Result<(u64, Lease), Box<Error>>;

pub(super) struct Driver {
    config: ReceiverConfig,
    pool: SlotPool,
    region: Region,
    shelf: Shelf<Idle>,
    /// Dropped to end the stream.
    deliveries: Option<rtrb::Producer<Delivery>>,
    returns: mpsc::Receiver<Busy>,
    /// Returned slots whose GPU work is not known to be done.
    busy: VecDeque<Busy>,
    /// The position in `busy` that was last tried out of turn.
    probe: usize,
    shared: Arc<Shared>,
    stats: ReceiverStats,
    next_sequence: u64,
    first_transfer: Option<Instant>,
}

impl Driver {
    pub fn new(
        pool: SlotPool,
        config: ReceiverConfig,
        deliveries: rtrb::Producer<Delivery>,
        returns: mpsc::Receiver<Busy>,
        shared: Arc<Shared>,
    ) -> Result<Self, Error> {
        Ok(Self {
            region: register(&pool)?,
            shelf: Shelf::new(config.slots),
            config,
            pool,
            deliveries: Some(deliveries),
            returns,
            busy: VecDeque::new(),
            probe: 0,
            shared,
            stats: ReceiverStats::default(),
            next_sequence: 0,
            first_transfer: None,
        })
    }

    pub fn run(mut self, mut log: impl FnMut(Notice)) {
        if let Err(error) = self.receive(&mut log) {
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
        while !self.is_leaving() {
            // The pool has the slots that a failed connection had in flight; at first, all.
            let free = std::iter::from_fn(|| self.pool.take(0));
            self.busy.extend(free.map(|slot| Busy::new(slot, None)));
            self.reclaim();

            // Version 1.0 cannot say that some slots are still taken.
            if self.config.version == Version::V1_1 || self.shelf.held() == 0 {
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
                    log(Notice::Lost { peer: Peer(Some(address)), fault, unknown: 0 });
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
        let ReceiverConfig { geometry, slots, images, .. } = self.config;
        Terms {
            images: images.unwrap_or(0),
            slots: slots as u32,
            // Room for four messages keeps the link busy while images are being used.
            batch: (MAX_BATCH_BYTES / geometry.image_bytes()).min(slots / 4).max(1) as u32,
            held: self.shelf.held() as u32,
            ..terms_for(geometry)
        }
    }

    fn session(&mut self, log: &mut impl FnMut(Notice)) -> Result<(), Fault> {
        let ReceiverConfig { address, version, timeout, .. } = self.config;
        let link = Connection::connect(&self.region, address, &MESSAGE_IDS)?;
        let mut intake = Intake::new(
            link,
            version,
            memory_kind(&self.pool),
            self.terms(),
            timeout,
            Instant::now(),
        );
        let mut pace = Pace::new();
        loop {
            let reclaimed = self.reclaim();
            let now = Instant::now();
            if self.is_leaving() && !intake.leave(now) {
                return Ok(());
            }
            let outcome = intake.step(&mut self.shelf, now)?;
            if intake.is_receiving() {
                self.first_transfer.get_or_insert(now);
                pace.stay_awake(now);
            }
            pace.rest(reclaimed || !matches!(outcome, Outcome::Idle), now);
            match outcome {
                Outcome::Idle | Outcome::Busy => continue,
                Outcome::Closed => return Ok(()),
                Outcome::Connected(notice) => {
                    self.stats.connections += 1;
                    self.publish();
                    log(notice);
                }
                Outcome::Delivered { sequence, slots } => self.deliver(sequence, slots, now),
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
        self.busy.extend(self.returns.try_iter());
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

    fn deliver(&mut self, sequence: u64, slots: Vec<Idle>, now: Instant) {
        self.skip_to(sequence);
        self.next_sequence += slots.len() as u64;
        self.stats.images += slots.len() as u64;
        self.stats.messages += 1;
        self.stats.seconds = (now - self.first_transfer.unwrap_or(now)).as_secs_f64();
        self.publish();
        for (slot, sequence) in slots.into_iter().zip(sequence..) {
            self.hand_over(Ok((sequence, slot.into_lease())));
        }
    }

    fn skip_to(&mut self, sequence: u64) {
        // Numbers go back only when the producer has restarted, from 0.
        self.stats.gaps += sequence.checked_sub(self.next_sequence).unwrap_or(sequence);
        self.next_sequence = sequence;
    }

    fn publish(&self) {
        *self.shared.stats.lock().unwrap() = self.stats;
    }
}
