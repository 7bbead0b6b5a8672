//! Frames, the datagrams in them, and the DQRI header.

mod checksum;
mod frame;
mod header;
mod route;

pub use frame::{Checksum, Datagram, Flow, Link, Ports};
pub use header::Header;
pub use route::{MacAddress, Route};

/// The UDP port of a stream, unless a setting names another.
pub const DEFAULT_PORT: u16 = 4096;

macro_rules! rejects {
    ($($(#[$doc:meta])* $cause:ident = $name:literal,)*) => {
        /// Why a packet was not used. Each cause has a counter, named by [`Reject::name`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reject {
            $($(#[$doc])* $cause,)*
        }

        impl Reject {
            /// Every cause, in the order of declaration.
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$cause),*];

            /// The name of this cause's counter.
            pub const fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

rejects! {
    /// Not UDP to the stream's port.
    OtherTraffic = "other_traffic",
    /// For the stream's port, but for another host's Ethernet address.
    OtherHost = "other_host",
    /// From or to other IP addresses than the stream's.
    OtherSource = "other_source",
    /// Fewer bytes were captured than were sent.
    Truncated = "truncated",
    /// The first piece of a datagram that IP cut up.
    IpFragment = "ip_fragment",
    /// Its IP or UDP checksum is wrong.
    BadChecksum = "bad_checksum",
    /// It does not start as the format's packets do.
    BadMagic = "bad_magic",
    /// A version, flag, header length or reserved field that the format does not allow.
    BadVersion = "bad_version",
    /// The header's CRC is wrong.
    BadCrc = "bad_crc",
    /// The datagram is not as long as its header says.
    BadLength = "bad_length",
    /// A field of the header is impossible, or reports an error.
    BadField = "bad_field",
    /// A sound packet whose image or fragment size is not the stream's.
    WrongGeometry = "wrong_geometry",
    /// From an epoch that is not being followed.
    WrongEpoch = "wrong_epoch",
    /// Ahead of the stream or before it, and too few others agreed with it.
    Stray = "stray",
    /// Its bytes had already arrived.
    Duplicate = "duplicate",
    /// Its image had already been given up, or is older than the window.
    Late = "late",
    /// Its image found every slot held.
    NoSlot = "no_slot",
    /// Its image comes after the last one that was asked for.
    PastEnd = "past_end",
    /// It is sound and adds nothing to an image, like a trailer.
    NoPixels = "no_pixels",
}
