//! `sentinel receive` with its images going to the caller.

use std::ffi::OsString;
use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use clap::{Args as _, Command};
use sentinel_host::Monitor;
use serde_json::{Value, json};

use super::Args;
use super::link::Link;
use crate::embedding::{Delivery, Images, Settings};
use crate::store::StoreArgs;
use crate::watch::WatchArgs;

/// An image counts as delivered once the caller has dropped it.
pub struct EmbeddedReceiver(Link);

impl EmbeddedReceiver {
    /// The flags that it takes.
    pub fn settings() -> Settings {
        let outputs = WatchArgs::augment_args(StoreArgs::augment_args(Command::new("outputs")));
        Settings::of::<Args>("receive", &outputs, &["json", "validate", "scale", "offset"])
    }

    /// Opens the bus, and connects in the background.
    pub fn open(flags: &[OsString]) -> Result<Self> {
        Ok(Self(Self::settings().parse::<Args>(flags)?.open()?))
    }
}

impl Images for EmbeddedReceiver {
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>> {
        let next = self.0.poll(timeout);
        let (shape, gpu) = (self.0.config.shape, self.0.bus.config().gpu());
        Ok(next?.map(|image| image.map(|image| Delivery { image: Box::new(image), shape, gpu })))
    }

    fn stop(&mut self) -> Result<()> {
        self.0.receiver.leave();
        Ok(())
    }

    fn stats(&mut self) -> Value {
        json!(self.0.receiver.stats())
    }

    fn monitor(&self) -> Monitor {
        self.0.bus.monitor()
    }

    fn is_starved(&self, held: usize) -> bool {
        held >= self.0.config.slots
    }
}
