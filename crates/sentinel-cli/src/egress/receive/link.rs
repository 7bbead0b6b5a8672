//! A receiver that takes the shape of its producer's images.

use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use sentinel_host::Bus;
use sentinel_stream::egress::{Error, Fault, Image, Receiver, ReceiverConfig};
use sentinel_stream::{PixelOps, Shape};

use crate::egress::{SlotArgs, log};

pub struct Link {
    pub receiver: Receiver,
    pub bus: Bus<PixelOps>,
    /// Its shape and its slots are final once it has connected.
    pub config: ReceiverConfig,
    /// What the user said of those, until the producer has had its say.
    wishes: Option<SlotArgs>,
}

impl Link {
    /// Connects in the background.
    pub(super) fn open(
        bus: Bus<PixelOps>,
        config: ReceiverConfig,
        wishes: SlotArgs,
    ) -> Result<Self> {
        let receiver = Receiver::connect(&bus, config.clone(), log)?;
        Ok(Self { receiver, bus, config, wishes: Some(wishes) })
    }

    /// As [`Receiver::poll`], but connects again if the producer refuses, and names its own shape.
    pub fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Image>>, Error> {
        let next = self.receiver.poll(timeout);
        if let Err(Error::Connect { fault: Fault::Refused { offer: Some(offer), .. }, .. }) = &next
            && offer.shape() != self.config.shape
            && self.receiver.stats().connections == 0
            && let Some(wishes) = self.wishes.take()
        {
            self.config.shape = match (wishes.width, wishes.height) {
                (None, None) => offer.shape(),
                _ => Shape { pixel: offer.pixel, ..self.config.shape },
            };
            self.config.slots = wishes.count(self.config.shape);
            self.receiver = Receiver::connect(&self.bus, self.config.clone(), log)?;
            return Ok(Poll::Pending);
        }
        next
    }
}
