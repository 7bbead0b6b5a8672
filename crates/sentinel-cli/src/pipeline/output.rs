//! Where finished images go: to the preview, then to a file, then to receivers.

use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use sentinel_host::Bus;
use sentinel_store::Store;
use sentinel_stream::pipeline::{Image, Pipeline};
use sentinel_stream::{PixelOps, Recorded};
use sentinel_watch::{Tap, Watch};
use serde::Serialize;

use crate::egress::sink::{self, Sink, SinkArgs};
use crate::store::{Plan, StoreArgs};
use crate::watch::WatchArgs;

#[derive(clap::Args)]
pub struct OutputArgs {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    pub sink: SinkArgs,
}

/// The outputs, as far as they can be checked and opened before the images' shape is known.
pub struct Planned {
    file: Option<Plan>,
    has_egress: bool,
    watch: Watch,
}

impl OutputArgs {
    pub fn plan(&self, has_egress: bool) -> Result<Planned> {
        if has_egress {
            // It takes a second to load, which a stream that has begun cannot spare.
            sentinel_ucx::version()?;
        } else {
            self.sink.refuse_flags()?;
        }
        let file = self.store.plan()?;
        // What a file has is not lost, whether or not anyone also receives it.
        let losses: &[_] = match file {
            Some(_) => &["lost"],
            None => &["lost", "egress.dropped", "egress.unknown"],
        };
        let watch = self.watch.open("sentinel pipeline", "delivered", losses)?;
        Ok(Planned { file, has_egress, watch })
    }
}

impl Planned {
    pub fn is_read_by_host(&self) -> bool {
        self.file.as_ref().is_some_and(Plan::is_read_by_host)
    }

    /// As [`Output::publish`], while the images' shape is not known.
    pub fn publish<S: Serialize>(&mut self, now: Instant, summary: impl FnOnce(Sent) -> S) {
        if self.watch.is_due(now) {
            post(&mut self.watch, &summary(Sent::default()), now);
        }
    }

    pub fn open(
        self,
        args: &OutputArgs,
        bus: &Bus<PixelOps>,
        pipeline: &Pipeline<PixelOps>,
    ) -> Result<Output> {
        let Self { file, has_egress, watch } = self;
        let (pool, shape) = (pipeline.pool(), pipeline.shape());
        // By default a third of the slots are spare. Receivers leave the file half of those.
        let backlog = file.is_some().then(|| pool.count().div_ceil(6));
        let open_sink = || Sink::open(&args.sink, pool, shape, pipeline.is_live(), backlog);
        let sink = has_egress.then(open_sink).transpose()?.map(Mutex::new).map(Arc::new);

        let open_store = |plan: Plan| {
            let sink = sink.clone();
            Store::open(bus, plan.config(shape, &watch), move |image, _| pass_on(&sink, image))
        };
        let store = file.map(open_store).transpose()?;
        Ok(Output { tap: watch.tap(bus, shape, pool.count())?, store, sink, watch })
    }
}

fn post(watch: &mut Watch, summary: &impl Serialize, now: Instant) {
    // A terminal has the live line instead.
    if let Some(line) = watch.publish(summary, now).filter(|_| !io::stderr().is_terminal()) {
        log!("{line}");
    }
}

fn pass_on(sink: &Option<Arc<Mutex<Sink>>>, image: Image) {
    if let Some(sink) = sink {
        sink.lock().unwrap().send(image.record(), image.slot);
    }
}

pub struct Output {
    tap: Tap<Image>,
    store: Option<Store<Image>>,
    /// With a file, that file's thread does the sending.
    sink: Option<Arc<Mutex<Sink>>>,
    watch: Watch,
}

/// What an [`Output`] did.
#[derive(Default, Serialize)]
pub struct Sent {
    /// The images in the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress: Option<sink::Summary>,
}

impl Output {
    /// How long to wait for the next image before calling [`rest`](Self::rest).
    pub fn patience(&self) -> Duration {
        self.tap.patience()
    }

    pub fn send(&mut self, image: Image) -> Result<()> {
        self.tap.offer(image)?.for_each(|image| self.deliver(image));
        Ok(())
    }

    /// Call when no image has come.
    pub fn rest(&mut self) -> Result<()> {
        self.tap.rest()?.into_iter().for_each(|image| self.deliver(image));
        Ok(())
    }

    fn deliver(&self, image: Image) {
        match &self.store {
            Some(store) => store.append(image),
            None => pass_on(&self.sink, image),
        }
    }

    /// False once the file or egress has failed.
    pub fn wants_more(&self) -> bool {
        // The file's thread may have the lock, and is not waited for.
        let sink = self.sink.as_ref().and_then(|sink| sink.try_lock().ok());
        !self.store.as_ref().is_some_and(Store::has_failed)
            && !sink.is_some_and(|sink| sink.has_failed())
    }

    fn sent(&self) -> Sent {
        let egress = self.sink.as_ref().map(|sink| sink.lock().unwrap().summary());
        Sent { written: self.store.as_ref().map(Store::written), egress }
    }

    /// Shows the counters that `summary` gives to whoever watches, if that is due.
    pub fn publish<S: Serialize>(&mut self, now: Instant, summary: impl FnOnce(Sent) -> S) {
        if self.watch.is_due(now) {
            let summary = summary(self.sent());
            post(&mut self.watch, &summary, now);
        }
    }

    /// Ends the outputs. Returns the last `summary`, which the file has too, and whether all went well.
    pub fn finish<S: Serialize>(mut self, summary: impl FnOnce(Sent) -> S) -> (S, Result<()>) {
        let rested = self.rest();
        self.store.iter_mut().for_each(Store::drain);
        let sent = self.sink.as_ref().map_or(Ok(()), |sink| sink.lock().unwrap().finish());
        let summary = summary(self.sent());
        post(&mut self.watch, &summary, Instant::now());
        let written = self.store.map_or(Ok(0), Store::finish).map_err(anyhow::Error::from);
        (summary, written.and(sent).and(rested))
    }
}
