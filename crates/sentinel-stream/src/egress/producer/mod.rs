//! The sending end.

mod door;
mod driver;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use sentinel_ucx::Listener;

use self::driver::{Driver, Order, Shared};
use super::error::{check_timeout, require};
use super::protocol::{Dispatcher, Offer, terms_for};
use super::slot::{Busy, memory_kind, register};
use super::wire::Terms;
use super::{
    After, DEFAULT_PORT, DEFAULT_TIMEOUT, Error, MAX_BATCH_BYTES, MAX_SLOTS, Notice, Overflow,
    ProducerStats, pace, threads,
};
use crate::Geometry;
use crate::slots::{Lease, SlotPool};

/// How a [`Producer`] behaves.
#[derive(Clone, Debug)]
pub struct ProducerConfig {
    /// Where to listen; loopback by default. Port 0 picks a free one.
    pub address: SocketAddr,
    /// The size of the images.
    pub geometry: Geometry,
    /// The stream's length, if it is known: sequence numbers stay below it. Receivers of
    /// protocol 1.0 need it.
    pub images: Option<u64>,
    /// What becomes of an image without credit. By default it waits.
    pub overflow: Overflow,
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
            geometry: Geometry::STANDARD,
            images: None,
            overflow: Overflow::Wait,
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
    limit: u64,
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
        let ProducerConfig { address, geometry, images, overflow, fail_stop, timeout, core, stop } =
            config;
        check_timeout(timeout)?;
        require(images != Some(0), || "a stream of known length has at least one image".into())?;
        require(pool.image_bytes() == geometry.image_bytes(), || {
            format!("slots of {} bytes do not fit images of {geometry}", pool.image_bytes())
        })?;
        // Padding between slots would scatter a message.
        let adjacent = pool.stride() == pool.image_bytes();
        let batch = if adjacent { MAX_BATCH_BYTES / pool.image_bytes() } else { 1 };
        let terms = Terms {
            images: images.unwrap_or(0),
            slots: MAX_SLOTS as u32,
            batch: batch.max(1) as u32,
            timeout_ms: timeout.as_millis() as u32,
            ..terms_for(geometry)
        };
        let dispatcher =
            Dispatcher::new(Offer { terms, memory: memory_kind(pool) }, overflow, fail_stop);

        let (orders, order_queue) = mpsc::channel();
        let (closer, closed) = mpsc::channel();
        let (shared, gpu) = (Arc::<Shared>::default(), pool.region().gpu);
        let (slots, arrivals) = (pool.clone(), orders.clone());
        let (address, door) = threads::spawn("egress door", None, gpu, move || {
            let listener = Listener::bind(&register(&slots)?, address);
            let listener = listener.map_err(|cause| Error::Listen { address, cause })?;
            Ok((listener.address()?, || door::run(listener, arrivals, closed)))
        })?;
        let driver = Driver::new(dispatcher, order_queue, closer, shared.clone(), timeout, stop);
        let ((), driver) = threads::spawn("egress", core, gpu, || Ok(((), || driver.run(log))))?;
        Ok(Self {
            address,
            pool: pool.clone(),
            limit: images.unwrap_or(u64::MAX),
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
        self.submit(sequence, image, None)
    }

    /// Like [`send`](Self::send), but also waits for work that the bus does not know of.
    pub fn send_after(&mut self, sequence: u64, image: Lease, after: After) -> Result<(), Error> {
        self.submit(sequence, image, Some(after))
    }

    fn submit(&mut self, sequence: u64, slot: Lease, after: Option<After>) -> Result<(), Error> {
        let is_ours = self.pool.owns(&slot);
        let image = Busy::new(slot, after);
        self.check()?;
        require(is_ours, || "the slot is not of the producer's pool".into())?;
        require((self.next_sequence..self.limit).contains(&sequence), || {
            format!("sequence number {sequence} is not in {:?}", self.next_sequence..self.limit)
        })?;
        self.next_sequence = sequence + 1;
        self.order(Order::Send(sequence, image));
        Ok(())
    }

    /// Ends the stream, and waits until every image is delivered, dropped or lost.
    ///
    /// Under [`Overflow::Wait`] that takes a receiver, however late it comes, or the
    /// [stop flag](ProducerConfig::stop).
    pub fn finish(&mut self) -> Result<ProducerStats, Error> {
        self.order(Order::Finish);
        self.threads.drain(..).for_each(threads::join);
        self.failure().map(|()| self.stats())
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
