//! What the bytes of a datagram mean.
//!
//! A [`Format`] turns a datagram into a [`Piece`]: which image, at what offset, and how many bytes.
//! Inputs know no format, and the assembler knows only those terms. DQRI is the format of a
//! [`Geometry`](crate::Geometry); the others are [`Sls`] and [`Gvsp`].

mod dqri;
mod gvsp;
mod sls;

use std::fmt;
use std::ops::Range;

pub use gvsp::Gvsp;
pub use sls::{Detector, Sls};

use crate::wire::{Datagram, Header, Reject};
use crate::{Encoding, Error, Shape};

/// A way of cutting images into datagrams.
///
/// Receiving takes only the methods that have no default.
/// The pipeline checks each piece against the layout, so a mistake here
/// cannot reach memory outside an image. `Display` describes the format to its user.
pub trait Format: fmt::Debug + fmt::Display + Send + Sync {
    /// Its name in messages, and for those that come with Sentinel in `--format`.
    fn name(&self) -> &'static str;

    /// What an input must have room for.
    fn packet_size(&self) -> PacketSize;

    /// The images, or `None` until [`learn`](Self::learn) has found them out.
    fn layout(&self) -> Option<Layout>;

    /// Looks for the layout in the latest datagrams of one sender, oldest first. Any of them may be
    /// a stray. An error says that the stream is of this format, but cannot be used.
    fn learn(&mut self, _datagrams: &[Datagram<'_>]) -> Result<(), Error> {
        Ok(())
    }

    /// Reads a datagram's header. It is called only once there is a layout.
    fn parse(&self, datagram: Datagram<'_>) -> Result<Piece, Reject>;

    /// Whether a datagram holds all of this piece. As a method, it has `parse` compiled into it.
    #[doc(hidden)]
    fn is_piece(&self, datagram: Datagram<'_>, expected: &Piece) -> bool {
        let place = |of: &Piece| (of.epoch, of.image, of.header, of.offset, of.len, of.kind);
        datagram.captured.len() >= expected.header as usize + expected.len as usize
            && self.parse(datagram).is_ok_and(|piece| place(&piece) == place(expected))
    }

    /// Says what is different about a datagram that was rejected for its geometry, and what to do.
    /// Without a layout, it says why this one gave none.
    fn explain(&self, datagram: Datagram<'_>) -> String {
        format!("it has datagrams of {} bytes", datagram.sent_len)
    }

    /// How many datagrams a source sends for each image, or 0 if it cannot send this format.
    fn packets_per_image(&self) -> usize {
        0
    }

    /// The number of a source's first image.
    fn first_image(&self) -> u64 {
        0
    }

    /// Writes the header of one of an image's datagrams to the start of `header`, and says what
    /// follows it. It takes at most [`MAX_HEADER_BYTES`].
    fn write(&self, _image: &Stamp, _packet: usize, _header: &mut [u8]) -> Cut {
        Cut::default()
    }
}

/// The longest header that a source writes.
pub const MAX_HEADER_BYTES: usize = 80;

/// The size of a format's datagrams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacketSize {
    /// The usual bytes before the pixels. Inputs align what follows them.
    pub header: usize,
    /// The most bytes after those.
    pub payload: usize,
    /// Whether datagrams are known to be that large, so that a smaller MTU is a mistake.
    pub is_exact: bool,
    /// The offset of a byte that counts up as the stream goes on, to share it among queues.
    pub counter: usize,
}

impl PacketSize {
    pub(crate) fn check(self) -> Result<(), Error> {
        match self.payload > 0 && self.header.saturating_add(self.payload) <= usize::from(u16::MAX)
        {
            true => Ok(()),
            false => Err(Error::Setting("a format's datagrams have a payload, and fit UDP".into())),
        }
    }
}

/// What all the images of a stream have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Pixels in a row.
    pub width: usize,
    /// Rows in an image.
    pub height: usize,
    /// How the pixels lie in payloads.
    pub encoding: Encoding,
    /// After how many images their ids repeat, if they do.
    pub wrap: Option<u64>,
    /// How far the id rises from one image to the next. It must be 1 if ids wrap.
    pub step: u64,
    /// Whether an image is complete only with a [`Kind::Leader`].
    pub has_leaders: bool,
    /// Whether a source keeps its epoch for good, so that another is a second source and no restart.
    pub has_lasting_epoch: bool,
}

impl Layout {
    const MAX_WRAP: u64 = 1 << 60;

    /// Images with no leaders, whose ids rise by one for ever.
    pub const fn new(width: usize, height: usize, encoding: Encoding) -> Self {
        Self {
            width,
            height,
            encoding,
            wrap: None,
            step: 1,
            has_leaders: false,
            has_lasting_epoch: false,
        }
    }

    /// The images once they are unpacked.
    pub const fn shape(&self) -> Shape {
        Shape { width: self.width, height: self.height, pixel: self.encoding.pixel() }
    }

    /// The bytes of an image as it is sent.
    pub const fn bytes(&self) -> usize {
        self.shape().sent_bytes(self.encoding)
    }

    /// The pixels that have a bit in these bytes of an image as it is sent.
    #[inline]
    pub fn pixels_in(&self, bytes: Range<u32>) -> Range<u32> {
        let bits = self.encoding.bits() as u32;
        bytes.start * 8 / bits..(bytes.end * 8).div_ceil(bits).min(self.shape().pixels() as u32)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let Self { width, height, .. } = *self;
        if !(1..=Shape::MAX_BYTES).contains(&self.shape().bytes()) {
            return Err(crate::GeometryError::Image { width, height }.into());
        }
        match (self.wrap, self.step) {
            (None, 1..) | (Some(2..=Self::MAX_WRAP), 1) => Ok(()),
            _ => Err(Error::Setting(
                "ids rise by 1 or more; if they wrap, by 1 and within 2^60".into(),
            )),
        }
    }
}

/// What one datagram adds to an image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// Tells apart the streams, or the runs of one, that come from the same addresses.
    pub epoch: u64,
    /// The image's id, at most [`MAX_IMAGE`](Self::MAX_IMAGE).
    pub image: u64,
    /// Where the payload starts in the datagram.
    pub header: u32,
    /// Where it belongs among the image's bytes. Only packed pixels may be split between payloads.
    pub offset: u32,
    /// Its length.
    pub len: u32,
    /// Whether it has pixels.
    pub kind: Kind,
    /// Whether it was sent again on request. Such a packet is never taken for a restart.
    pub is_resent: bool,
    /// The image's time on the source's clock.
    pub time: Option<u64>,
}

impl Piece {
    /// No real stream counts this far, and below it no sum of ours overflows.
    pub const MAX_IMAGE: u64 = 1 << 62;
}

/// What a [`Piece`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Bytes of the image.
    #[default]
    Pixels,
    /// No bytes, but word that the image has the stream's layout.
    Leader,
    /// No bytes, but word that it has another.
    WrongLeader,
}

/// Which image a source is sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The source's run.
    pub epoch: u64,
    /// The image's number, which the format may have to wrap.
    pub number: u64,
    /// Nanoseconds since the run began.
    pub time_ns: u64,
}

/// What [`Format::write`] wrote, and the rest of that datagram.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    /// The length of the header.
    pub header: usize,
    /// The bytes of the image that follow it.
    pub bytes: Range<usize>,
    /// Whether it goes to the stream's second port.
    pub second_port: bool,
}

/// The datagrams in an image of a format that can be sent.
pub(crate) fn packets_to_send(format: &dyn Format) -> Result<usize, Error> {
    match (format.layout(), format.packets_per_image()) {
        (Some(layout), packets @ 1..) => layout.check().map(|()| packets),
        _ => Err(Error::Setting(format!("a source cannot send {format}"))),
    }
}

/// The `--format` that a datagram seems to have.
pub fn recognise(datagram: Datagram<'_>) -> Option<&'static str> {
    if Header::parse(datagram.captured, datagram.sent_len).is_ok() {
        Some("dqri")
    } else if sls::is_sls(datagram) {
        Some("sls")
    } else {
        gvsp::is_gvsp(datagram).then_some("gvsp")
    }
}

#[inline(always)]
fn require(holds: bool, otherwise: Reject) -> Result<(), Reject> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// The first `N` bytes of a datagram.
#[inline(always)]
fn start_of<const N: usize>(datagram: Datagram<'_>) -> Result<&[u8; N], Reject> {
    require(datagram.sent_len >= N, Reject::BadLength)?;
    datagram.captured.first_chunk().ok_or(Reject::Truncated)
}

/// The `N` bytes at `offset`.
#[inline(always)]
fn field<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("a field lies in its header")
}
