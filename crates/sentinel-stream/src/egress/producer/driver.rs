//! The producer's thread: it waits for GPU work, and steps the dispatcher.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::Record;
use crate::egress::pace::Pace;
use crate::egress::protocol::Dispatcher;
use crate::egress::slot::{Busy, Connection};
use crate::egress::{Fault, Notice, Peer, ProducerStats, Sequences};

pub(super) enum Order {
    Connect(sentinel_ucx::Result<Connection>),
    Send(Record, Busy),
    Finish,
    Abandon,
}

#[derive(Default)]
pub(super) struct Shared {
    /// Padded, since it changes all the time and each send reads `failure`.
    pub stats: CachePadded<Mutex<ProducerStats>>,
    pub failure: OnceLock<Fault>,
    /// Set when the stream is over.
    pub unconfirmed: OnceLock<Sequences>,
}

pub(super) struct Driver {
    dispatcher: Dispatcher<Connection>,
    orders: Receiver<Order>,
    closer: Sender<Connection>,
    shared: Arc<Shared>,
    timeout: Duration,
    stop: &'static AtomicBool,
    /// Images whose GPU work is not known to be done.
    busy: VecDeque<(Record, Busy)>,
    finishing: bool,
    /// After a stop, when GPU work that is still not done counts as failed.
    give_up: Option<Instant>,
}

impl Driver {
    pub fn new(
        dispatcher: Dispatcher<Connection>,
        orders: Receiver<Order>,
        closer: Sender<Connection>,
        shared: Arc<Shared>,
        timeout: Duration,
        stop: &'static AtomicBool,
    ) -> Self {
        Self {
            dispatcher,
            orders,
            closer,
            shared,
            timeout,
            stop,
            busy: VecDeque::new(),
            finishing: false,
            give_up: None,
        }
    }

    pub fn run(mut self, mut log: impl FnMut(Notice)) {
        let (mut pace, mut published) = (Pace::new(), ProducerStats::default());
        while !self.dispatcher.is_done() {
            let now = Instant::now();
            let mut worked = false;
            // Bounded, so that a fast source cannot keep the thread from its receivers.
            for _ in 0..256 {
                let Ok(order) = self.orders.try_recv() else {
                    break;
                };
                self.obey(order, now);
                worked = true;
            }
            if self.give_up.is_none() && self.stop.load(Ordering::Relaxed) {
                self.dispatcher.hurry();
                self.give_up = Some(now + self.timeout);
            }
            worked |= self.collect(now);
            worked |= self.dispatcher.step(now);

            if let Some(fault) = &self.dispatcher.failure {
                self.shared.failure.get_or_init(|| fault.clone());
            }
            let stats = self.dispatcher.stats();
            if stats != published {
                published = stats;
                *self.shared.stats.lock().unwrap() = stats;
            }
            self.dispatcher.notices.drain(..).for_each(&mut log);
            for connection in self.dispatcher.closed.drain(..) {
                drop(self.closer.send(connection));
            }
            pace.rest(worked, self.dispatcher.is_sending(), now);
        }
        self.shared.unconfirmed.get_or_init(|| self.dispatcher.unconfirmed);
    }

    fn obey(&mut self, order: Order, now: Instant) {
        match order {
            Order::Connect(Ok(connection)) => self.dispatcher.connect(connection, now),
            Order::Connect(Err(error)) => {
                self.dispatcher.notices.push(Notice::Lost {
                    peer: Peer(None),
                    fault: error.into(),
                    unknown: Sequences::default(),
                });
            }
            Order::Send(record, image) => self.busy.push_back((record, image)),
            Order::Finish => self.finishing = true,
            Order::Abandon => self.dispatcher.abandon(),
        }
    }

    /// Passes on the images whose GPU work is over, in order. Returns whether there were any.
    fn collect(&mut self, now: Instant) -> bool {
        let waiting = self.busy.len();
        while let Some((record, image)) = self.busy.front_mut() {
            let slot = match image.settle() {
                Some((slot, succeeded)) => succeeded.then_some(slot),
                None if self.finishing && self.give_up.is_some_and(|then| now >= then) => None,
                None => break,
            };
            self.dispatcher.push(std::mem::take(record), slot);
            self.busy.pop_front();
        }
        if self.finishing && self.busy.is_empty() {
            self.dispatcher.finish();
        }
        self.busy.len() < waiting
    }
}
