//! What can happen to a connection.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use super::Sequences;
use crate::PixelType;
use crate::egress::wire::{Malformed, Reason, Terms, Version};

/// Why a connection ended before its stream did.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Fault {
    #[error("the peer sent {0}")]
    Malformed(#[from] Malformed),
    #[error("the peer sent {0}")]
    Violation(&'static str),
    #[error("the peer was silent for {0:?}")]
    Silent(Duration),
    #[error("the transfer of an image stood still for {0:?}")]
    Stalled(Duration),
    #[error("it confirmed no image for {0:?} after the stream's end")]
    Unconfirmed(Duration),
    #[error("this process stood still for {0:.1?}, so the producer may have given up on it")]
    Frozen(Duration),
    #[error("it failed: {0}")]
    Aborted(String),
    /// `offer` holds the producer's terms, where they are known.
    #[error("the producer refused the receiver: {}", explain(*.reason, *.version, .offer))]
    Refused { reason: Reason, version: Version, offer: Option<Terms> },
    #[error(transparent)]
    Link(#[from] sentinel_ucx::Error),
}

fn explain(reason: Reason, version: Version, offer: &Option<Terms>) -> String {
    match (reason, version, offer) {
        (Reason::Violation, ..) => "it broke the protocol".into(),
        (Reason::TooManySlots, _, None) => "it has too many slots".into(),
        (Reason::TooManySlots, _, Some(offer)) => format!("it may have 1 to {} slots", offer.slots),
        (Reason::Mismatch, Version::V1_1 | Version::V1_2, Some(offer)) => {
            let Terms { width, height, pixel, .. } = *offer;
            let size = match (pixel, version) {
                (PixelType::U16, _) => format!("{width} x {height}"),
                (_, Version::V1_2) => offer.shape().to_string(),
                _ => format!("{width} x {height} pixels of {pixel}, which need protocol 1.2"),
            };
            match offer.images {
                0 => format!("the stream is an open number of images of {size}"),
                images => format!("the stream is {images} images of {size}"),
            }
        }
        (Reason::Mismatch, ..) => "protocol 1.0 needs the same image count and memory kind at \
                                   both ends, and images of 256 x 256 pixels of u16"
            .into(),
    }
}

/// The other end's address, unless the connection failed before it was known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub Option<SocketAddr>);

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("a peer"),
        }
    }
}

/// A change in a connection. It displays as a line for a log.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Notice {
    /// A session began, over the `transports` that UCX picked.
    Connected { peer: Peer, version: Version, epoch: u64, slots: u32, transports: Vec<String> },
    /// A receiver confirmed all of its images and went.
    Finished { peer: Peer, delivered: u64 },
    /// A connection failed, with the `unknown` images sent and not confirmed.
    Lost { peer: Peer, fault: Fault, unknown: Sequences },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Connected { peer, version, epoch, slots, transports } => write!(
                f,
                "connected to {peer}: protocol {version}, epoch {epoch:016x}, {slots} slots, over {}",
                transports.join(", ")
            ),
            Self::Finished { peer, delivered } => {
                write!(f, "{peer} finished with {delivered} images")
            }
            // A receiver that takes any shape learns it this way, and comes back.
            Self::Lost { peer, fault: Fault::Refused { reason, version, offer }, .. } => {
                write!(f, "refused the terms of {peer}: {}", explain(*reason, *version, offer))
            }
            Self::Lost { peer, fault, unknown } => match unknown.count() {
                0 => write!(f, "lost {peer}: {fault}"),
                count => write!(
                    f,
                    "lost {peer}, with the delivery of {count} images unknown ({unknown}): {fault}"
                ),
            },
        }
    }
}
