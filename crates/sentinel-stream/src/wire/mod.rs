//! The DQRI packet, and the frames that carry it.

mod frame;
mod header;

pub use frame::{Datagram, Link, MacAddress, Route};
pub use header::Header;

/// The UDP port of a stream, unless a setting names another.
pub const DEFAULT_PORT: u16 = 4096;

/// Why a packet was not used. Each cause has a counter, named by [`Reject::name`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reject {
    /// Not UDP to the stream's port.
    OtherTraffic,
    /// Fewer bytes were captured than were sent.
    Truncated,
    /// The first piece of a datagram that IP cut up.
    IpFragment,
    /// It does not start with `DQRI`.
    BadMagic,
    /// A version, flag, header length or reserved field that version 1 does not allow.
    BadVersion,
    /// The header's CRC is wrong.
    BadCrc,
    /// The datagram is not as long as its header says.
    BadLength,
    /// An epoch of zero, a slot outside the batch, or a packet sequence that disagrees with them.
    BadField,
    /// A sound packet whose batch or fragment size is not the configured one.
    WrongGeometry,
    /// From an epoch that has ended, or not from the pinned one.
    WrongEpoch,
    /// Its fragment had already arrived.
    Duplicate,
    /// Its image had already been given up, or is older than the window.
    Late,
    /// Its image found every slot held.
    NoSlot,
}

impl Reject {
    /// Every cause, in the order of declaration.
    pub const ALL: [Self; 13] = [
        Self::OtherTraffic,
        Self::Truncated,
        Self::IpFragment,
        Self::BadMagic,
        Self::BadVersion,
        Self::BadCrc,
        Self::BadLength,
        Self::BadField,
        Self::WrongGeometry,
        Self::WrongEpoch,
        Self::Duplicate,
        Self::Late,
        Self::NoSlot,
    ];

    /// The name of this cause's counter.
    pub const fn name(self) -> &'static str {
        match self {
            Self::OtherTraffic => "other_traffic",
            Self::Truncated => "truncated",
            Self::IpFragment => "ip_fragment",
            Self::BadMagic => "bad_magic",
            Self::BadVersion => "bad_version",
            Self::BadCrc => "bad_crc",
            Self::BadLength => "bad_length",
            Self::BadField => "bad_field",
            Self::WrongGeometry => "wrong_geometry",
            Self::WrongEpoch => "wrong_epoch",
            Self::Duplicate => "duplicate",
            Self::Late => "late",
            Self::NoSlot => "no_slot",
        }
    }
}
