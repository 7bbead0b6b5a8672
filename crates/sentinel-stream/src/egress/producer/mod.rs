//! The sending end.

mod door;
mod driver;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sentinel_ucx::{Listener, Peers};

use self::driver::{Driver, Order, Shared};
use super::error::{check_shape, check_timeout, require};
use super::protocol::{Dispatcher, Offer, terms_for};
use super::slot::{Busy, memory_kind, register};
use super::wire::Terms;
use super::{
    After, DEFAULT_PORT, DEFAULT_TIMEOUT, Error, MAX_BATCH_BYTES, MAX_SLOTS, Notice, Overflow,
    ProducerStats, Sequences, pace, threads,
};
use crate::slots::{Lease, SlotPool};
use crate::{Geometry, Record, Shape};

/// How a [`Producer`] behaves.
#[derive(Clone, Debug)]
pub struct ProducerConfig {
    /// Where to listen; loopback by default. Port 0 picks a free one.
    pub address: SocketAddr,
    /// The size and pixel type of the images.
    pub shape: Shape,
    /// The stream's length from its first sequence number, if it is known. Receivers of protocol 1.0
    /// need it. Those before 1.2 that ask for it take only the numbers below it.
    pub images: Option<u64>,
    /// What becomes of an image without credit. By default it waits.
    pub overflow: Overflow,
    /// Under [`Overflow::Drop`], the most slots that it may have at once. A receiver that freezes
    /// then cannot starve another user of the pool.
    pub backlog: Option<usize>,
    /// Whether losing a receiver ends the stream with an error.
    pub fail_stop: bool,
    /// How long a receiver may be silent before it is dropped.
    pub timeout: Duration,
    /// The core for the thread that drives UCX.
    pub core: Option<usize>,
    /// A flag for Ctrl-C. Once it is set, nothing waits for a receiver or for credit any more:
    /// images without credit are dropped, and the timeout bounds the rest.
    pub stop: &'static AtomicBool,
}

impl Default for ProducerConfig {
    fn default() -> Self {
        static NEVER: AtomicBool = AtomicBool::new(false);
        Self {
            address: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            shape: Geometry::STANDARD.shape(),
            images: None,
            overflow: Overflow::Wait,
            backlog: None,
            fail_stop: false,
            timeout: DEFAULT_TIMEOUT,
            core: None,
            stop: &NEVER,
        }
    }
}

/// Sends the slots of one pool to whichever receivers connect, each image to one of them.
///
/// End the stream with [`finish`](Self::finish). Dropping the producer instead hangs up, which
/// its receivers see as an error.
pub struct Producer {
    address: SocketAddr,
    pool: SlotPool,
    images: u64,
    first_sequence: Option<u64>,
    stop: &'static AtomicBool,
    next_sequence: u64,
    next_slot: u64,
    orders: mpsc::Sender<Order>,
    shared: Arc<Shared>,
    /// The driver, then the door; none once the stream is over.
    threads: Vec<JoinHandle<()>>,
}

impl Producer {
    /// Registers `pool` with UCX and starts to listen. `log` hears of each connection's fate, on
    /// the producer's thread.
    pub fn listen(
        pool: &SlotPool,
        config: ProducerConfig,
        log: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        let ProducerConfig {
            address, shape, images, overflow, fail_stop, timeout, core, stop, ..
        } = config;
        check_timeout(timeout)?;
        check_shape(shape)?;
        require(images != Some(0), || "a stream of known length has at least one image".into())?;
        require(pool.image_bytes() == shape.bytes(), || {
            format!("slots of {} bytes do not fit images of {shape}", pool.image_bytes())
        })?;
        // Padding between slots would scatter a message.
        let adjacent = pool.stride() == pool.image_bytes();
        let batch = if adjacent { MAX_BATCH_BYTES / pool.image_bytes() } else { 1 };
        let terms = Terms {
            images: images.unwrap_or(0),
            slots: MAX_SLOTS as u32,
            batch: batch.max(1) as u32,
            timeout_ms: timeout.as_millis() as u32,
            producer: fastrand::u64(1..),
            ..terms_for(shape)
        };
        let mut dispatcher =
            Dispatcher::new(Offer { terms, memory: memory_kind(pool) }, overflow, fail_stop);
        dispatcher.backlog = config.backlog.unwrap_or(usize::MAX);

        let (orders, order_queue) = mpsc::channel();
        let (closer, closed) = mpsc::channel();
        let (shared, gpu) = (Arc::<Shared>::default(), pool.region().gpu);
        let (slots, arrivals) = (pool.clone(), orders.clone());
        let (address, door) = threads::spawn("egress door", None, gpu, move || {
            let peers = Peers { ipv6: address.is_ipv6(), stock: false };
            let listener = Listener::bind(&register(&slots, peers)?, address);
            let listener = listener.map_err(|cause| Error::Listen { address, cause })?;
            Ok((listener.address()?, move || door::run(listener, timeout, arrivals, closed)))
        })?;
        let driver = Driver::new(dispatcher, order_queue, closer, shared.clone(), timeout, stop);
        let ((), driver) = threads::spawn("egress", core, gpu, || Ok(((), || driver.run(log))))?;
        Ok(Self {
            address,
            pool: pool.clone(),
            images: images.unwrap_or(u64::MAX),
            first_sequence: None,
            stop,
            next_sequence: 0,
            next_slot: 0,
            orders,
            shared,
            threads: vec![driver, door],
        })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The counts so far.
    pub fn stats(&self) -> ProducerStats {
        *self.shared.stats.lock().unwrap()
    }

    /// Waits until `count` receivers take images. Returns false if the stop flag was set first.
    pub fn wait_for_receivers(&self, count: usize) -> Result<bool, Error> {
        while self.stats().receivers < count {
            self.check()?;
            if self.stop.load(Ordering::Relaxed) {
                return Ok(false);
            }
            thread::sleep(Duration::from_millis(1));
        }
        Ok(true)
    }

    /// Waits up to `timeout` for a free slot. Slots come in order where they can, because
    /// neighbours with consecutive sequence numbers share a message.
    pub fn lease(&mut self, timeout: Duration) -> Result<Option<Lease>, Error> {
        self.check()?;
        // Polling the count leaves the pool's lock to the thread that gives slots back.
        let take = || (self.pool.free() > 0).then(|| self.pool.take(self.next_slot))?;
        let lease = pace::poll_for(timeout, take);
        Ok(lease.inspect(|lease| self.next_slot = lease.index() as u64 + 1))
    }

    /// Sends an image once the bus commands that use its slot are done, or drops it if one of
    /// them fails. It never blocks. Sequence numbers must rise.
    pub fn send(&mut self, sequence: u64, image: Lease) -> Result<(), Error> {
        self.send_recorded(Record::numbered(sequence), image)
    }

    /// Like [`send`](Self::send), with the image's facts for receivers of protocol 1.2.
    pub fn send_recorded(&mut self, record: Record, image: Lease) -> Result<(), Error> {
        self.submit(record, image, None)
    }

    /// Like [`send`](Self::send), but also waits for work that the bus does not know of.
    pub fn send_after(&mut self, sequence: u64, image: Lease, after: After) -> Result<(), Error> {
        self.submit(Record::numbered(sequence), image, Some(after))
    }

    fn submit(&mut self, record: Record, slot: Lease, after: Option<After>) -> Result<(), Error> {
        let (sequence, is_ours) = (record.sequence, self.pool.owns(&slot));
        let image = Busy::new(slot, after);
        self.check()?;
        require(is_ours, || "the slot is not of the producer's pool".into())?;
        let end = self.first_sequence.get_or_insert(sequence).saturating_add(self.images);
        require((self.next_sequence..end).contains(&sequence), || {
            format!("sequence number {sequence} is not in {:?}", self.next_sequence..end)
        })?;
        self.next_sequence = sequence + 1;
        self.order(Order::Send(record, image));
        Ok(())
    }

    /// Ends the stream, and waits until every image is delivered, dropped or lost. So it waits for
    /// the receivers' consumers, which must be on other threads.
    ///
    /// Under [`Overflow::Wait`] that takes a receiver, however late it comes, or the
    /// [stop flag](ProducerConfig::stop); and images that were lost with a receiver are an error.
    pub fn finish(&mut self) -> Result<ProducerStats, Error> {
        self.order(Order::Finish);
        self.threads.drain(..).for_each(threads::join);
        self.failure()?;
        match self.unconfirmed() {
            lost if lost.count() > 0 => Err(Error::Unconfirmed(lost)),
            _ => Ok(self.stats()),
        }
    }

    /// Once it has finished under [`Overflow::Wait`], the images that count as `unknown`.
    pub fn unconfirmed(&self) -> Sequences {
        self.shared.unconfirmed.get().cloned().unwrap_or_default()
    }

    fn order(&self, order: Order) {
        // A driver that has gone has nothing left to do, or has a panic for `join` to pass on.
        if let (Ok(()), Some(driver)) = (self.orders.send(order), self.threads.first()) {
            driver.thread().unpark();
        }
    }

    fn check(&self) -> Result<(), Error> {
        self.failure()?;
        let running = self.threads.first().is_some_and(|driver| !driver.is_finished());
        require(running, || "the stream is over".into())
    }

    fn failure(&self) -> Result<(), Error> {
        self.shared.failure.get().cloned().map(Error::ReceiverLost).map_or(Ok(()), Err)
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.order(Order::Abandon);
        self.threads.drain(..).for_each(threads::join);
    }
}
