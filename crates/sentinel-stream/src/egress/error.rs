use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Fault, Sequences};
use crate::Shape;

/// Why a producer or a receiver could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Ucx(#[from] sentinel_ucx::Error),
    #[error(
        "cannot listen on {address} ({cause}): the port must be free, and the address must be of \
         this host"
    )]
    Listen { address: SocketAddr, cause: sentinel_ucx::Error },
    #[error("cannot connect to {address}: {fault}{}", advice(fault))]
    Connect { address: SocketAddr, fault: Fault },
    #[error("lost the producer: {0}")]
    ProducerLost(Fault),
    #[error("stopped because a receiver was lost: {0}")]
    ReceiverLost(Fault),
    #[error("{} images went to a receiver that was lost before it confirmed them: {}", .0.count(), .0)]
    Unconfirmed(Sequences),
    #[error("{0}")]
    GaveUp(String),
    #[error(transparent)]
    Bus(#[from] sentinel_host::Error),
    #[error(transparent)]
    Stream(#[from] crate::Error),
}

fn advice(fault: &Fault) -> &'static str {
    match fault {
        Fault::Link(_) | Fault::Silent(_) => {
            "; check that a producer listens there, and ask for protocol 1.0 if it knows no other"
        }
        _ => "",
    }
}

/// Fails with `message` unless `rule` holds.
pub(super) fn require(rule: bool, message: impl FnOnce() -> String) -> Result<(), Error> {
    rule.then_some(()).ok_or_else(|| Error::Usage(message()))
}

pub(super) fn check_timeout(timeout: Duration) -> Result<(), Error> {
    const LIMITS: RangeInclusive<Duration> =
        Duration::from_millis(100)..=Duration::from_secs(86_400);
    require(LIMITS.contains(&timeout), || {
        format!("a timeout of {timeout:?} is outside the limits of {LIMITS:?}")
    })
}

pub(super) fn check_shape(shape: Shape) -> Result<(), Error> {
    require((1..=Shape::MAX_BYTES).contains(&shape.pixels()), || {
        format!("an image of {shape} is outside the limits of 1 to {} pixels", Shape::MAX_BYTES)
    })
}
