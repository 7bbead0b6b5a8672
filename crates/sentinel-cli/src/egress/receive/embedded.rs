//! `sentinel receive` with its images going to the caller.

use std::ffi::OsString;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use clap::{Args as _, Command};
use sentinel_host::Bus;
use sentinel_stream::egress::Receiver;
use sentinel_stream::{PixelOps, Shape};
use serde_json::{Value, json};

use super::Args;
use crate::egress::{log, shared_gpu};
use crate::embedded::{Delivery, Images, Settings};
use crate::store::StoreArgs;
use crate::watch::WatchArgs;

/// An image counts as delivered once the caller has dropped it.
pub struct EmbeddedReceiver {
    receiver: Receiver,
    bus: Bus<PixelOps>,
    args: Args,
    shape: Shape,
    may_adopt: bool,
}

impl EmbeddedReceiver {
    /// The flags that it takes.
    pub fn settings() -> Settings {
        let outputs = WatchArgs::augment_args(StoreArgs::augment_args(Command::new("outputs")));
        Settings::of::<Args>("receive", &outputs, &["json", "validate", "scale", "offset"])
    }

    /// Opens the bus, and connects in the background.
    pub fn open(flags: &[OsString]) -> Result<Self> {
        let args: Args = Self::settings().parse(flags)?;
        let (bus, shape) = (Bus::open_with(shared_gpu(args.backend)?)?, args.slots.shape()?);
        let receiver = Receiver::connect(&bus, args.receiver(shape), log)?;
        Ok(Self { receiver, bus, args, shape, may_adopt: true })
    }
}

impl Images for EmbeddedReceiver {
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>> {
        let next = self.receiver.poll(timeout);
        if let Err(error) = &next
            && self.may_adopt
            && self.receiver.stats().connections == 0
            && let Some(shape) = self.args.offered_shape(error, self.shape)
        {
            (self.shape, self.may_adopt) = (shape, false);
            self.receiver = Receiver::connect(&self.bus, self.args.receiver(shape), log)?;
            return Ok(Poll::Pending);
        }
        let (shape, gpu) = (self.shape, self.bus.config().gpu());
        Ok(next?.map(|image| image.map(|image| Delivery { image: Box::new(image), shape, gpu })))
    }

    fn stop(&mut self) -> Result<()> {
        self.receiver.leave();
        Ok(())
    }

    fn stats(&mut self) -> Value {
        json!(self.receiver.stats())
    }

    fn is_starved(&self, held: usize) -> bool {
        held >= self.args.slots.count(self.shape)
    }
}
