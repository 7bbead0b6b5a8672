//! Drives a pipeline on a thread that never needs the GIL.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::task::Poll;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use sentinel_cli::embedded::{Delivery, EmbeddedPipeline, Images};
use sentinel_host::Monitor;
use serde_json::Value;

/// The longest that the thread goes without looking for a request.
const POLL: Duration = Duration::from_millis(2);
const PANICKED: &str = "the pipeline's thread has panicked";

type Request = Box<dyn FnOnce(&mut EmbeddedPipeline) + Send>;

/// The images wait here for the caller, each in its slot. So the slots are all the buffer there is.
pub struct Pump {
    images: Receiver<Result<Option<Delivery>>>,
    /// Dropping it ends the thread.
    requests: Option<Sender<Request>>,
    thread: Option<JoinHandle<()>>,
}

impl Pump {
    pub fn open(flags: Vec<OsString>) -> Result<Self> {
        let ((deliver, images), (requests, asked)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("sentinel-packets".into()).spawn(move || {
            match EmbeddedPipeline::open(&flags) {
                Ok(pipeline) => run(pipeline, &deliver, &asked),
                Err(error) => drop(deliver.send(Err(error))),
            }
        })?;
        let pump = Self { images, requests: Some(requests), thread: Some(thread) };
        if pump.ask(|_| ()).is_none() {
            pump.images.recv().context(PANICKED)??;
        }
        Ok(pump)
    }

    /// The answer, unless the thread has ended.
    fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut EmbeddedPipeline) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = mpsc::channel();
        let request = Box::new(move |pipeline: &mut _| drop(reply.send(question(pipeline))));
        self.requests.as_ref()?.send(request).ok()?;
        answer.recv().ok()
    }
}

fn run(
    mut pipeline: EmbeddedPipeline,
    deliver: &Sender<Result<Option<Delivery>>>,
    asked: &Receiver<Request>,
) {
    loop {
        match asked.try_recv() {
            Ok(request) => request(&mut pipeline),
            Err(TryRecvError::Disconnected) => return,
            Err(TryRecvError::Empty) => {}
        }
        let next = match pipeline.poll(POLL) {
            Ok(Poll::Pending) => continue,
            Ok(Poll::Ready(next)) => Ok(next),
            Err(error) => Err(error),
        };
        let goes_on = matches!(next, Ok(Some(_)));
        if deliver.send(next).is_err() || !goes_on {
            break;
        }
    }
    asked.iter().for_each(|request| request(&mut pipeline));
}

impl Images for Pump {
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>> {
        match self.images.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Ok(Poll::Pending),
            next => next.context(PANICKED)?.map(Poll::Ready),
        }
    }

    fn stop(&mut self) -> Result<()> {
        self.ask(|pipeline| pipeline.stop()).context(PANICKED)?
    }

    fn stats(&mut self) -> Value {
        self.ask(|pipeline| pipeline.stats()).unwrap_or_default()
    }

    fn monitor(&self) -> Monitor {
        self.ask(|pipeline| pipeline.monitor()).expect(PANICKED)
    }

    fn is_starved(&self, held: usize) -> bool {
        self.ask(move |pipeline| pipeline.is_starved(held)).unwrap_or(false)
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.requests = None;
        // A panic has been printed, and reported by `poll`.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
