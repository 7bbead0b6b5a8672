//! What `sentinel receive` does with its images.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use sentinel_host::Bus;
use sentinel_pixels::CheckPattern;
use sentinel_store::{Store, StoreConfig};
use sentinel_stream::egress::{self, Image, ReceiverStats};
use sentinel_stream::slots::Lease;
use sentinel_stream::{PixelOps, Record, Recorded, Shape, Transform, Validation, Validator};
use sentinel_watch::{Tap, Watch};
use serde::Serialize;

use super::link::Link;
use crate::signals::stop_flag;
use crate::store::Plan;

pub type Next = Result<Poll<Option<Unkept>>, egress::Error>;

pub fn next(link: &mut Link, timeout: Duration) -> Next {
    if stop_flag().load(Ordering::Relaxed) {
        link.receiver.leave();
    }
    Ok(link.poll(timeout)?.map(|image| image.map(|image| Unkept(Some(image)))))
}

/// An image that is not to be confirmed until it has been passed on, whatever goes wrong before.
pub struct Unkept(Option<Image>);

impl Recorded for Unkept {
    fn record(&self) -> Record {
        self.0.as_ref().expect("only taken at its end").record()
    }

    fn slot(&self) -> &Lease {
        self.0.as_ref().expect("only taken at its end")
    }
}

impl Unkept {
    fn settle(mut self, outcome: Result<(), &sentinel_store::Error>) {
        if let (Some(image), Err(error)) = (self.0.take(), outcome) {
            image.fail(error);
        }
    }
}

impl Drop for Unkept {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|image| image.fail("it stopped with an error"));
    }
}

/// Validates images, shows them, and writes them.
pub struct Consumer {
    shape: Shape,
    validator: Option<Validator<PixelOps>>,
    tap: Tap<Unkept>,
    store: Option<Store<Unkept>>,
    watch: Watch,
}

impl Consumer {
    /// The files are made only now, so a receiver that reaches no producer leaves the disk as it was.
    pub fn open(
        bus: &Bus<PixelOps>,
        shape: Shape,
        slots: usize,
        expected: Option<Transform>,
        plan: Option<Plan>,
        watch: Watch,
    ) -> Result<Self> {
        let open_store = |plan: Plan| {
            // Credit waits for a commit, so one comes well before the credit runs out.
            let hold = NonZeroUsize::new(slots.div_ceil(4));
            Store::open(bus, StoreConfig { hold, ..plan.config(shape, &watch) }, Unkept::settle)
        };
        Ok(Self {
            shape,
            validator: expected.map(|transform| Validator::new(bus, transform)).transpose()?,
            tap: watch.tap(bus, shape, slots)?,
            store: plan.map(open_store).transpose()?,
            watch,
        })
    }

    /// Takes images until the stream ends, several at once when they are waiting.
    pub fn drain(&mut self, link: &mut Link, mut news: Next) -> Result<()> {
        let mut images = Vec::new();
        loop {
            let is_idle = match news {
                Ok(Poll::Ready(Some(image))) => {
                    images.push(image);
                    false
                }
                Ok(Poll::Pending) => true,
                Ok(Poll::Ready(None)) => return self.consume(&mut images),
                Err(error) => return self.consume(&mut images).and(Err(error.into())),
            };
            if images.is_empty() {
                self.rest()?;
            } else if is_idle || images.len() == CheckPattern::MAX_IMAGES {
                self.consume(&mut images)?;
            }
            let now = Instant::now();
            if self.watch.is_due(now) {
                // A gap may be another receiver's image, so the log of losses is the producer's.
                self.watch.publish(&self.summary(link.receiver.stats(), None), now);
                if self.store.as_ref().is_some_and(Store::has_failed) {
                    link.receiver.leave();
                }
            }
            let patience = if images.is_empty() { self.tap.patience() } else { Duration::ZERO };
            news = next(link, patience);
        }
    }

    fn consume(&mut self, images: &mut Vec<Unkept>) -> Result<()> {
        if let Some(validator) = &mut self.validator {
            let numbered =
                images.iter().map(|image| (image.record().source_sequence, image.slot()));
            validator.check(&Vec::from_iter(numbered))?;
        }
        for image in images.drain(..) {
            self.tap.offer(image)?.for_each(|image| self.keep(image));
        }
        Ok(())
    }

    fn rest(&mut self) -> Result<()> {
        self.tap.rest()?.into_iter().for_each(|image| self.keep(image));
        Ok(())
    }

    fn keep(&self, image: Unkept) {
        match &self.store {
            Some(store) => store.append(image),
            None => image.settle(Ok(())),
        }
    }

    fn summary(&self, stats: ReceiverStats, validation: Option<Validation>) -> Summary {
        let gbit = stats.images as f64 * self.shape.bytes() as f64 * 8e-9;
        let gbit_s = if stats.seconds > 0.0 { gbit / stats.seconds } else { 0.0 };
        Summary { stats, gbit_s, validation, written: self.store.as_ref().map(Store::written) }
    }

    pub fn finish(mut self, stats: ReceiverStats) -> (Summary, Result<()>) {
        let rested = self.rest();
        self.store.iter_mut().for_each(Store::drain);
        let validation = self.validator.as_ref().map(Validator::finish).transpose();
        let summary = self.summary(stats, validation.clone().ok().flatten());
        self.watch.publish(&summary, Instant::now());
        let written = self.store.map_or(Ok(0), Store::finish).map_err(anyhow::Error::from);
        (summary, written.and(rested).and_then(|()| Ok(validation.map(drop)?)))
    }
}

#[derive(Default, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    stats: ReceiverStats,
    gbit_s: f64,
    pub validation: Option<Validation>,
    /// The images in the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    written: Option<u64>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ReceiverStats { images, messages, gaps, restarts, seconds, .. } = self.stats;
        let gbit_s = self.gbit_s;
        write!(
            f,
            "received {images} images in {messages} messages, with {gaps} gaps: {seconds:.2} s, {gbit_s:.2} Gbit/s"
        )?;
        if restarts > 0 {
            write!(f, "\nthe stream began again {restarts} times")?;
        }
        if let Some(Validation { checked, corrupt }) = self.validation {
            write!(f, "\nvalidated {checked} images: {corrupt} corrupt")?;
        }
        self.written.map_or(Ok(()), |written| write!(f, "\nwrote {written} images"))
    }
}
