use std::io;
use std::path::PathBuf;

use crate::GeometryError;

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
    #[error("this program was built without DPDK: build it with `--features dpdk`")]
    NoDpdk,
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
    #[error("the stream disagrees with the geometry ({expected}): {found}")]
    WrongGeometry { expected: String, found: String },
    #[error("the stream's packets are {found}, not {expected}: give --format {found}")]
    WrongFormat { expected: &'static str, found: &'static str },
    #[error(
        "the stream has datagrams of {len} bytes, where at most {room} are expected. If segmentation \
         or receive offload has joined them, turn it off (`ethtool -K INTERFACE gro off`, or no \
         UDP_SEGMENT at the sender) or receive with --udp; if they are sent so, give --fragment-bytes"
    )]
    Offload { len: usize, room: usize },
    /// The stream is of the format, but of a kind that Sentinel cannot use.
    #[error("{0}")]
    Unsupported(String),
    /// Packets came, and none was the stream's.
    #[error("{0}")]
    NoStream(String),
    #[error("the interface {0} was removed")]
    InterfaceGone(String),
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
