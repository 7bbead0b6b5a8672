//! The receiving end.

mod driver;
mod image;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

use sentinel_host::{Memory, Queue, Table};
use serde::Serialize;

use self::driver::{Delivery, Driver, Shared};
use self::image::Returns;
use super::error::{check_shape, check_timeout, require};
use super::{DEFAULT_PORT, DEFAULT_TIMEOUT, Error, MAX_SLOTS, Notice, Version, pace, threads};
use crate::slots::SlotPool;
use crate::{Geometry, Shape};

pub use image::Image;

/// How a [`Receiver`] behaves.
#[derive(Clone, Debug)]
pub struct ReceiverConfig {
    /// The producer's address.
    pub address: SocketAddr,
    /// The size and pixel type of the images.
    pub shape: Shape,
    /// How many images it can hold, which is the producer's credit.
    pub slots: usize,
    /// Where the slots are.
    pub memory: Memory,
    /// The protocol to ask for. A producer that lacks 1.2 answers in 1.1.
    pub version: Version,
    /// The length that the stream must have. Protocol 1.0 needs it.
    pub images: Option<u64>,
    /// How long to keep trying to reach the producer.
    pub patience: Duration,
    /// Whether to connect again after losing the producer.
    pub reconnect: bool,
    /// How long the producer may be silent. From protocol 1.1 on, the producer's setting takes over.
    pub timeout: Duration,
    /// The core for the thread that drives UCX.
    pub core: Option<usize>,
}

impl Default for ReceiverConfig {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            shape: Geometry::STANDARD.shape(),
            slots: 1024,
            memory: Memory::Device,
            version: Version::default(),
            images: None,
            patience: Duration::from_secs(30),
            reconnect: false,
            timeout: DEFAULT_TIMEOUT,
            core: None,
        }
    }
}

/// A receiver's counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ReceiverStats {
    /// Images that have arrived.
    pub images: u64,
    /// The messages that they came in.
    pub messages: u64,
    /// Sequence numbers that did not come here: lost at the source, dropped, or sent to another
    /// receiver. They count from the stream's first, or before protocol 1.2 from 0.
    pub gaps: u64,
    /// Sessions that the producer accepted.
    pub connections: u64,
    /// How often the producer or its source began again.
    pub restarts: u64,
    /// From the start of the first transfer to the end of the last.
    pub seconds: f64,
}

/// Takes images from a producer, in order, into slots of its own.
///
/// As an iterator, it blocks for each image and ends with the stream or after an error. Dropping
/// it [leaves](Self::leave) the stream. Images may outlive it, and count as delivered; any that it
/// has not yielded are lost, and the producer hears so.
pub struct Receiver {
    deliveries: rtrb::Consumer<Delivery>,
    returns: Returns,
    shared: Arc<Shared>,
    driver: Option<JoinHandle<()>>,
}

impl Receiver {
    /// Allocates the slots on `bus`, and connects in the background: a failure shows in place of
    /// the first image. `log` hears of each connection's fate, on the receiver's thread.
    pub fn connect<T: Table>(
        bus: &Queue<T>,
        config: ReceiverConfig,
        log: impl FnMut(Notice) + Send + 'static,
    ) -> Result<Self, Error> {
        check_timeout(config.timeout)?;
        check_shape(config.shape)?;
        require((1..=MAX_SLOTS).contains(&config.slots), || {
            format!("a receiver has 1 to {MAX_SLOTS} slots, not {}", config.slots)
        })?;
        require(config.images != Some(0), || {
            "a stream of known length has at least one image".into()
        })?;
        if config.version == Version::V1_0 {
            require(config.images.is_some(), || "protocol 1.0 needs the image count".into())?;
            require(config.shape == Geometry::STANDARD.shape(), || {
                "protocol 1.0 carries only images of 256 x 256 pixels of u16".into()
            })?;
        }
        let pool = SlotPool::new(bus, config.memory, config.slots, config.shape.bytes())?;
        let (deliver, deliveries) = rtrb::RingBuffer::new(config.slots + 1);
        let (returns, returned) = Returns::new(config.slots);
        let (shared, driver) =
            threads::spawn("receiver", config.core, pool.region().gpu, move || {
                let shared = Arc::<Shared>::default();
                let driver = Driver::new(pool, config, deliver, returned, shared.clone())?;
                Ok((shared, || driver.run(log)))
            })?;
        Ok(Self { deliveries, returns, shared, driver: Some(driver) })
    }

    /// Waits up to `timeout` for the next image. `Ready(None)` is the end of the stream.
    pub fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Image>>, Error> {
        // Polling spares the driver a system call for each image that would wake this thread.
        let has_news =
            || (!self.deliveries.is_empty() || self.deliveries.is_abandoned()).then_some(());
        if pace::poll_for(timeout, has_news).is_none() {
            return Ok(Poll::Pending);
        }
        // Seeing that the driver has gone does not by itself show its last deliveries.
        fence(Ordering::Acquire);
        let delivery = self.deliveries.pop().ok().transpose().map_err(|error| *error)?;
        Ok(Poll::Ready(
            delivery.map(|(record, slot)| Image::new(record, slot, self.returns.clone())),
        ))
    }

    /// Asks the producer to send no more. Images on their way still arrive, and then the stream
    /// ends. Protocol 1.0 has no way to ask, so there it hangs up.
    pub fn leave(&self) {
        self.shared.leaving.store(true, Ordering::Relaxed);
    }

    /// The counts so far.
    pub fn stats(&self) -> ReceiverStats {
        *self.shared.stats.lock().unwrap()
    }
}

impl Iterator for Receiver {
    type Item = Result<Image, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.poll(Duration::MAX) {
            Ok(Poll::Ready(image)) => image.map(Ok),
            Ok(Poll::Pending) => unreachable!("the wait has no end"),
            Err(error) => Some(Err(error)),
        }
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.leave();
        for image in self.by_ref() {
            image.into_iter().for_each(|image| image.fail("it left with images unread"));
        }
        self.shared.dropped.store(true, Ordering::Release);
        self.driver.take().into_iter().for_each(threads::join);
    }
}
