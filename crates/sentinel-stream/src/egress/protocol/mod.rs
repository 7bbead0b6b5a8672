//! The two ends of the protocol as state machines. They hold no socket, clock or GPU: time is an
//! argument, and messages pass through a [`Link`].

mod dispatcher;
mod fault;
mod intake;
mod sequences;
mod session;
mod shelf;
#[cfg(test)]
mod tests;
mod unconfirmed;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use sentinel_ucx::{Event, Message};

use super::wire::{Body, CONTROL_ID, Control, MemoryKind, Terms, Version};
use crate::Shape;

pub(super) use dispatcher::Dispatcher;
pub use dispatcher::{Overflow, ProducerStats};
pub use fault::{Fault, Notice, Peer};
pub(super) use intake::{Intake, Outcome};
pub use sequences::Sequences;
pub(super) use session::Offer;
pub(super) use shelf::Shelf;

/// A connection, as [`sentinel_ucx::Connection`] documents these methods.
pub(super) trait Link {
    type Slot: Slot;
    fn send(&mut self, id: u16, header: &[u8], payload: Vec<Self::Slot>);
    fn receive(&mut self, slots: Vec<Self::Slot>);
    fn poll(&mut self) -> sentinel_ucx::Result<Option<Event<Self::Slot>>>;
    fn has_moved(&mut self) -> bool;
    fn sends_in_flight(&self) -> usize;
    fn peer_address(&self) -> Option<SocketAddr>;
    fn transports(&self) -> Vec<String>;
}

/// The memory of one image, which no GPU work is using.
pub(super) trait Slot {
    /// Its place in its pool.
    fn index(&self) -> usize;
}

/// The terms that describe images of this shape.
pub(super) fn terms_for(shape: Shape) -> Terms {
    // Both ends have checked the shape, which keeps each of them far below 2^32.
    Terms {
        image_bytes: shape.bytes() as u32,
        width: shape.width as u32,
        height: shape.height as u32,
        pixel: shape.pixel,
        ..Terms::NONE
    }
}

/// What both ends keep about a connection.
struct Channel<L> {
    link: L,
    version: Version,
    /// Zero until the session is accepted.
    epoch: u64,
    memory: MemoryKind,
    timeout: Duration,
    /// When the peer last showed life.
    heard: Instant,
    /// When the last control message was sent.
    spoke: Instant,
}

impl<L: Link> Channel<L> {
    fn new(link: L, version: Version, memory: MemoryKind, timeout: Duration, now: Instant) -> Self {
        Self { link, version, epoch: 0, memory, timeout, heard: now, spoke: now }
    }

    fn say(&mut self, body: Body, now: Instant) {
        let control =
            Control { version: self.version, epoch: self.epoch, memory: self.memory, body };
        self.link.send(CONTROL_ID, &control.encode(), Vec::new());
        self.spoke = now;
    }

    /// Checks that a header belongs to this session.
    fn check(&self, version: Version, epoch: u64) -> Result<(), Fault> {
        ensure(version == self.version, "a message of another version than its session's")?;
        ensure(epoch == self.epoch, "a message of a stale epoch")
    }

    fn has_heartbeats(&self) -> bool {
        self.version >= Version::V1_1
    }

    fn heartbeat_due(&self, now: Instant) -> bool {
        self.has_heartbeats() && now - self.spoke >= self.timeout / 10
    }

    fn check_heard(&self, now: Instant) -> Result<(), Fault> {
        (now - self.heard < self.timeout).then_some(()).ok_or(Fault::Silent(self.timeout))
    }

    fn connected(&self, terms: Terms) -> Notice {
        Notice::Connected {
            peer: Peer(self.link.peer_address()),
            version: self.version,
            epoch: self.epoch,
            slots: terms.slots,
            transports: self.link.transports(),
        }
    }
}

fn control_of(message: &Message) -> Result<Control, Fault> {
    ensure(message.id == CONTROL_ID, "an image out of turn")?;
    ensure(message.payload_bytes == 0, "a control message with a payload")?;
    Ok(Control::decode(&message.header)?)
}

/// Fails unless `rule` holds; `otherwise` names what the peer then sent.
fn ensure(rule: bool, otherwise: &'static str) -> Result<(), Fault> {
    rule.then_some(()).ok_or(Fault::Violation(otherwise))
}
