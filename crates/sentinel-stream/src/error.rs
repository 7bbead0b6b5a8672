use std::io;
use std::path::PathBuf;

use crate::wire::Header;
use crate::{Geometry, GeometryError};

/// Why a source or a pipeline could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Geometry(#[from] GeometryError),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Bus(#[from] sentinel_host::Error),
    #[error("every spare slot is held: drop images that are done with, or ask for more slots")]
    SlotsHeld,
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error(
        "raw Ethernet needs CAP_NET_RAW: run as root, grant it with \
         `setcap cap_net_raw+ep PROGRAM`, or use UDP, which needs no privilege"
    )]
    NoCapNetRaw,
    #[error(
        "{link} has an MTU of {mtu}, but these fragments need an MTU of {needed}: raise it at both \
         ends, or set fragment-bytes to {} at both ends",
        fitting_fragment(*mtu, *needed, *fragment_bytes)
    )]
    Mtu { link: String, mtu: usize, needed: usize, fragment_bytes: usize },
    #[error("{} is not a pcap or pcapng capture{hint}", path.display())]
    NotACapture { path: PathBuf, hint: &'static str },
    #[error("cannot read the capture {}: {problem}", path.display())]
    Capture { path: PathBuf, problem: String },
    #[error(
        "the stream's packets were cut short, as a snap length does: capture whole packets \
         (`tcpdump -s 0`)"
    )]
    SnapLength,
    #[error(
        "the stream's packets arrive as IP fragments: raise the MTU to {needed} on the whole path, \
         use a smaller fragment-bytes at both ends, or receive with UDP, where the kernel joins them"
    )]
    IpFragments { needed: usize },
    #[error(
        "the stream disagrees with the geometry ({expected}): it has {} fragments to a batch, and \
         {} bytes in slot {}; give width, height, fragment-bytes and batch-images as the source has them",
        found.fragments_per_batch, found.payload_len, found.slot
    )]
    WrongGeometry { expected: Geometry, found: Header },
}

/// The largest fragment within `mtu` that the GPU can copy in whole 16-byte pieces.
fn fitting_fragment(mtu: usize, needed: usize, fragment_bytes: usize) -> usize {
    mtu.saturating_sub(needed - fragment_bytes) / 16 * 16
}

/// Says what a failed system call was for.
pub(crate) trait During<T> {
    fn during(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.into(), cause: cause.into() })
    }
}
