//! Sending images over UCX into the GPU-accessible memory of one or more receivers.
//!
//! A [`Producer`] listens and takes leased slots; a [`Receiver`] connects and yields [`Image`]s.
//! Each runs the protocol on a thread of its own. An image passes four moments:
//!
//! 1. *GPU work done*: the producer may let UCX read the slot.
//! 2. *Send complete*: the slot returns to the producer's pool. Delivery is not implied.
//! 3. *Receive complete*: the receiver yields it.
//! 4. *Released*: the image is dropped and its GPU work is done. Now it is delivered, and its credit
//!    returns.
//!
//! `docs/egress.md` is the manual, and `examples/link.rs` shows both ends.

mod after;
mod error;
mod pace;
mod producer;
mod protocol;
mod receiver;
mod slot;
mod threads;
pub mod wire;

use std::time::Duration;

pub use after::After;
pub use error::Error;
pub use producer::{Producer, ProducerConfig};
pub use protocol::{Fault, Notice, Overflow, Peer, ProducerStats, Sequences};
pub use receiver::{Image, Receiver, ReceiverConfig, ReceiverStats};
pub use wire::Version;

/// The port that a producer listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 13341;

/// How long a peer may be silent unless told otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// The most slots that a receiver may have.
pub const MAX_SLOTS: usize = 65_536;

/// The most connections that a producer keeps at once. It turns further ones away.
pub const MAX_RECEIVERS: usize = 64;

/// Images share a message up to this size.
const MAX_BATCH_BYTES: usize = 8 << 20;
