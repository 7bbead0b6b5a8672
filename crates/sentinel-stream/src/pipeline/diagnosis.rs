//! Tells a wrong set-up, which is an error, from a bad packet, which is only counted.

use crate::input::Packet;
use crate::wire::Reject;
use crate::{Error, Geometry, net};

pub(super) struct Diagnosis {
    geometry: Geometry,
    /// What the latest packet that points to the set-up says is wrong.
    suspicion: Option<Error>,
    /// How many such packets have come since one was accepted.
    in_a_row: u64,
}

impl Diagnosis {
    /// This many suspect packets in a row, or lost images with none complete, are no accident.
    const PACKETS: u64 = 64;
    const IMAGES: u64 = 16;

    pub fn new(geometry: Geometry) -> Self {
        Self { geometry, suspicion: None, in_a_row: 0 }
    }

    #[inline]
    pub fn note(&mut self, packet: &Packet, verdict: Result<(), Reject>) {
        let suspicion = match (verdict, packet.fragment) {
            (Ok(()), _) => return self.in_a_row = 0,
            (Err(Reject::Truncated), _) => Error::SnapLength,
            (Err(Reject::IpFragment), _) => {
                Error::IpFragments { needed: net::mtu_needed(&self.geometry, net::IPV4) }
            }
            (Err(Reject::WrongGeometry), Ok(fragment)) => {
                Error::WrongGeometry { expected: self.geometry, found: fragment.header }
            }
            _ => return,
        };
        self.suspicion = Some(suspicion);
        self.in_a_row += 1;
    }

    /// The error to stop with now, given the images so far.
    pub fn so_far(&mut self, complete: u64, lost: u64) -> Option<Error> {
        self.suspicion
            .take_if(|_| self.in_a_row >= Self::PACKETS || complete == 0 && lost >= Self::IMAGES)
    }

    /// The error to end with, when the stream was too short for [`so_far`](Self::so_far) to tell.
    pub fn at_end(&mut self, complete: u64) -> Option<Error> {
        self.suspicion.take_if(|_| complete == 0)
    }
}
