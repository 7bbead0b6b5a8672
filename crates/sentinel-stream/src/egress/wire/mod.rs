//! The headers of protocol versions 1.0 to 1.2, as `docs/wire-formats.md` lays them out.

mod facts;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::RangeInclusive;

pub use facts::{decode_facts, encode_facts};

use crate::{PixelType, Shape};

/// The Active Message that carries a [`Control`] header.
pub const CONTROL_ID: u16 = 0x10;
/// The Active Message that carries a [`Data`] header and its images.
pub const DATA_ID: u16 = 0x20;
/// The Active Message that carries an [`Abort`].
pub const ABORT_ID: u16 = 0x30;

const ABORT_MAGIC: [u8; 4] = *b"DQUA";
const CONTROL_MAGIC: [u8; 4] = *b"DQUC";
const DATA_MAGIC: [u8; 4] = *b"DQUG";
/// The fields that every header starts with, and its CRC.
const COMMON_BYTES: usize = 36;
const DATA_BYTES: usize = 72;
/// The longest header. UCX's limit follows the smallest MTU of a host's RDMA ports, often 1024.
const MAX_BYTES: usize = 512;
const IMAGE_TYPE: u16 = 1;
const STREAM: u64 = 1;
const SCHEMA: u32 = 1;
/// The numbers of the pixel types, from 1 on.
const PIXEL_TYPES: [PixelType; 4] = [PixelType::U8, PixelType::U16, PixelType::U32, PixelType::F32];

/// A version of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// A known number of standard images, one to a message.
    V1_0,
    /// Any length and geometry, batches, mixed memory kinds, heartbeats and leaving.
    V1_1,
    /// Any pixel type, each image's facts, and a confirmation of each. A receiver offers it within
    /// a HELLO of 1.1, so an older producer never sees it.
    #[default]
    V1_2,
}

/// Where one end keeps its images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// Pinned host memory.
    Pinned = 1,
    /// The memory of a GPU.
    Device = 2,
}

/// What a receiver asks for, or a producer grants or has on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The stream's length. From 1.1 on, 0 stands for any.
    pub images: u64,
    /// The receiver's slots.
    pub slots: u32,
    /// The size of an image.
    pub image_bytes: u32,
    /// Pixels in a row. This field and those below do not exist in 1.0.
    pub width: u32,
    /// Rows in an image.
    pub height: u32,
    /// The most images in a message.
    pub batch: u32,
    /// Slots that are still taken by images of an earlier connection.
    pub held: u32,
    /// How long either end may be silent, in milliseconds. The producer sets it.
    pub timeout_ms: u32,
    /// A random number that tells one start of a producer from another. Only in 1.2.
    pub producer: u64,
    /// The type of the pixels, which is `u16` before 1.2.
    pub pixel: PixelType,
}

impl Terms {
    /// Zeros, and the pixel type that needs no saying.
    pub const NONE: Self = Self {
        images: 0,
        slots: 0,
        image_bytes: 0,
        width: 0,
        height: 0,
        batch: 0,
        held: 0,
        timeout_ms: 0,
        producer: 0,
        pixel: PixelType::U16,
    };

    /// The images that they describe.
    pub fn shape(&self) -> Shape {
        Shape { width: self.width as usize, height: self.height as usize, pixel: self.pixel }
    }
}

/// Why a producer turns a receiver away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The two ends disagree about the stream.
    Mismatch = 1,
    /// The receiver has no slots, or more than the producer allows.
    TooManySlots = 2,
    /// The receiver broke the protocol. Not in 1.0.
    Violation = 3,
}

/// What a control message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's line covers its fields")]
pub enum Body {
    /// The receiver opens with its terms and a random nonce.
    Hello { nonce: u64, terms: Terms },
    /// The producer agrees, and echoes the nonce.
    Accept { nonce: u64, terms: Terms },
    /// The producer refuses. From 1.1 on it gives its own terms.
    Reject { reason: Reason, terms: Terms },
    /// Slots released so far and, from 1.1 on, images delivered so far. In 1.2, those that it adds
    /// have consecutive admission ordinals, from `first` on.
    Credit { released: u64, delivered: u64, first: u64 },
    /// The stream is over: of `generated` sequence numbers, `admitted` went to this receiver.
    Eos { generated: u64, admitted: u64, dropped: u64 },
    /// Every admitted image was delivered.
    EosAck { delivered: u64 },
    /// The producer is alive. Not in 1.0.
    Keepalive,
    /// The receiver wants no more images. Not in 1.0.
    Leave,
}

/// The header of a message without a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// The version of the session.
    pub version: Version,
    /// The session's random number; 0 before it is accepted.
    pub epoch: u64,
    /// The sender's memory.
    pub memory: MemoryKind,
    /// The type and its values.
    pub body: Body,
}

/// The header of one image or, from 1.1 on, of several with consecutive sequence numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a> {
    /// The version of the session.
    pub version: Version,
    /// The session's random number.
    pub epoch: u64,
    /// The first image's sequence number.
    pub sequence: u64,
    /// How many images the session carried before this message.
    pub ordinal: u64,
    /// In 1.2, the first sequence number of the whole stream. Before, a timestamp that means nothing.
    pub origin: u64,
    /// The size of the payload.
    pub bytes: u32,
    /// In 1.2, the last of its images' [facts](encode_facts). Any more come before, in messages
    /// with the same numbers and no payload.
    pub facts: &'a [u8],
}

/// A receiver's last words when it cannot keep its images. Only in 1.2.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Abort {
    /// The session's random number.
    pub epoch: u64,
    /// What went wrong, for the producer's log.
    pub cause: String,
}

/// Why a header was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Malformed {
    #[error("a header of the wrong length, {0} bytes")]
    Length(usize),
    #[error("a header of version {0}.{1}, which is not 1.0, 1.1 or 1.2")]
    Version(u16, u16),
    #[error("a header with a wrong {0}")]
    Field(&'static str),
}

impl Version {
    const fn control_bytes(self) -> usize {
        match self {
            Self::V1_0 => 64,
            Self::V1_1 => 84,
            Self::V1_2 => 96,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", *self as u8)
    }
}

impl Control {
    /// The bytes of the header. Version 1.0 leaves out the terms that it lacks.
    pub fn encode(&self) -> Vec<u8> {
        let none = Terms::NONE;
        let sizes = |terms: Terms| u64::from(terms.slots) << 32 | u64::from(terms.image_bytes);
        let (kind, values, terms) = match self.body {
            Body::Hello { nonce, terms } => (1, [terms.images, nonce, sizes(terms)], terms),
            Body::Accept { nonce, terms } => (2, [terms.images, nonce, sizes(terms)], terms),
            Body::Reject { reason, terms } => {
                (3, [reason as u64, terms.images, sizes(terms)], terms)
            }
            Body::Credit { released, delivered, first } => (4, [released, delivered, first], none),
            Body::Eos { generated, admitted, dropped } => (5, [generated, admitted, dropped], none),
            Body::EosAck { delivered } => (6, [delivered, 0, 0], none),
            Body::Keepalive => (7, [0; 3], none),
            Body::Leave => (8, [0; 3], none),
        };
        // A HELLO of 1.1 has no timeout to give, and producers of 1.1 ignore that field.
        let pixel = PIXEL_TYPES.iter().zip(1_u32..).find(|(pixel, _)| **pixel == terms.pixel);
        let pixel = pixel.expect("each type has a number").1;
        let (version, timeout_ms) = match (self.body, self.version) {
            (Body::Hello { .. }, Version::V1_2) => (Version::V1_1, 2 << 16 | pixel),
            _ => (self.version, terms.timeout_ms),
        };
        let mut header = begin(CONTROL_MAGIC, version, kind, self.epoch);
        header.extend(values.map(u64::to_be_bytes).as_flattened());
        header.extend((self.memory as u32).to_be_bytes());
        if version >= Version::V1_1 {
            let more = [terms.width, terms.height, terms.batch, terms.held, timeout_ms];
            header.extend(more.map(u32::to_be_bytes).as_flattened());
        }
        if version >= Version::V1_2 {
            header.extend(terms.producer.to_be_bytes());
            header.extend(pixel.to_be_bytes());
        }
        seal(header)
    }

    /// Checks and reads a header.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let header = Header::check(bytes, CONTROL_MAGIC, |version| {
            version.control_bytes()..=version.control_bytes()
        })?;
        let (mut version, extended) = (header.version, header.version >= Version::V1_1);
        let [first, second, third] = [32, 40, 48].map(|at| header.u64(at));
        let [width, height, batch, held, timeout_ms] =
            [60, 64, 68, 72, 76].map(|at| if extended { header.u32(at) } else { 0 });
        let (slots, image_bytes) = (header.u32(48), header.u32(52));
        let is_hello = header.u16(10) == 1;
        let (producer, pixel) = match version {
            Version::V1_1 if is_hello && header.u16(76) >= 2 => {
                version = Version::V1_2;
                (0, pixel_type(header.u16(78).into())?)
            }
            Version::V1_2 if is_hello => return Err(Malformed::Field("version for HELLO")),
            Version::V1_2 => (header.u64(80), pixel_type(header.u32(88))?),
            _ => (0, PixelType::U16),
        };
        let terms = |images| Terms {
            images,
            slots,
            image_bytes,
            width,
            height,
            batch,
            held,
            timeout_ms,
            producer,
            pixel,
        };
        let body = match header.u16(10) {
            1 => Body::Hello { nonce: second, terms: Terms { timeout_ms: 0, ..terms(first) } },
            2 => Body::Accept { nonce: second, terms: terms(first) },
            3 => {
                let reason = match first {
                    1 => Reason::Mismatch,
                    2 => Reason::TooManySlots,
                    3 if extended => Reason::Violation,
                    _ => return Err(Malformed::Field("reason")),
                };
                Body::Reject { reason, terms: terms(second) }
            }
            4 => Body::Credit { released: first, delivered: second, first: third },
            5 => Body::Eos { generated: first, admitted: second, dropped: third },
            6 => Body::EosAck { delivered: first },
            7 if extended => Body::Keepalive,
            8 if extended => Body::Leave,
            _ => return Err(Malformed::Field("type")),
        };
        let memory = match header.u32(56) {
            1 => MemoryKind::Pinned,
            2 => MemoryKind::Device,
            _ => return Err(Malformed::Field("memory kind")),
        };
        Ok(Self { version, epoch: header.u64(24), memory, body })
    }
}

impl<'a> Data<'a> {
    /// The most bytes of facts in one header.
    pub const MAX_FACTS: usize = MAX_BYTES - DATA_BYTES;

    /// The bytes of the header, with zero for the optional payload CRC.
    pub fn encode(&self) -> Vec<u8> {
        let mut header = begin(DATA_MAGIC, self.version, IMAGE_TYPE, self.epoch);
        header.extend(self.sequence.to_be_bytes());
        header.extend(self.bytes.to_be_bytes());
        header.extend(SCHEMA.to_be_bytes());
        header.extend(self.origin.to_be_bytes());
        header.extend([0; 4]);
        header.extend(self.ordinal.to_be_bytes());
        header.extend(self.facts);
        seal(header)
    }

    /// Checks and reads a header.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let header = Header::check(bytes, DATA_MAGIC, |version| match version {
            Version::V1_2 => DATA_BYTES..=MAX_BYTES,
            _ => DATA_BYTES..=DATA_BYTES,
        })?;
        expect("type", header.u16(10) == IMAGE_TYPE)?;
        expect("schema", header.u32(44) == SCHEMA)?;
        Ok(Self {
            version: header.version,
            epoch: header.u64(24),
            sequence: header.u64(32),
            ordinal: header.u64(60),
            origin: header.u64(48),
            bytes: header.u32(40),
            facts: &bytes[DATA_BYTES - 4..bytes.len() - 4],
        })
    }
}

impl Abort {
    /// The bytes of the header, with as much of the cause as fits.
    pub fn encode(&self) -> Vec<u8> {
        let mut header = begin(ABORT_MAGIC, Version::V1_2, 1, self.epoch);
        header.extend(self.cause.bytes().take(MAX_BYTES - COMMON_BYTES));
        seal(header)
    }

    /// Checks and reads a header. The cause loses what could forge a line of the log.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let header = Header::check(bytes, ABORT_MAGIC, |_| COMMON_BYTES..=MAX_BYTES)?;
        expect("version for ABORT", header.version == Version::V1_2)?;
        let cause = String::from_utf8_lossy(&bytes[32..bytes.len() - 4]);
        Ok(Self { epoch: header.u64(24), cause: cause.replace(char::is_control, " ") })
    }
}

/// The 32 bytes that every header starts with, but for its length.
fn begin(magic: [u8; 4], version: Version, kind: u16, epoch: u64) -> Vec<u8> {
    let mut header = Vec::with_capacity(128);
    header.extend(magic);
    header.extend([1, version as u16, 0, kind].map(u16::to_be_bytes).as_flattened());
    header.extend(0_u32.to_be_bytes());
    header.extend([STREAM, epoch].map(u64::to_be_bytes).as_flattened());
    header
}

/// Fills in the length, and appends the CRC, which ends every header.
fn seal(mut header: Vec<u8>) -> Vec<u8> {
    let length = header.len() as u16 + 4;
    header[8..10].copy_from_slice(&length.to_be_bytes());
    header.extend(crc(&header).to_be_bytes());
    header
}

fn crc(before_the_crc: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(before_the_crc), &[0; 4])
}

fn pixel_type(number: u32) -> Result<PixelType, Malformed> {
    let pixel = PIXEL_TYPES.get((number as usize).wrapping_sub(1));
    pixel.copied().ok_or(Malformed::Field("pixel type"))
}

fn expect(field: &'static str, right: bool) -> Result<(), Malformed> {
    right.then_some(()).ok_or(Malformed::Field(field))
}

/// A header whose common fields, length and CRC are right.
struct Header<'a> {
    bytes: &'a [u8],
    version: Version,
}

impl<'a> Header<'a> {
    fn check(
        bytes: &'a [u8],
        magic: [u8; 4],
        lengths: fn(Version) -> RangeInclusive<usize>,
    ) -> Result<Self, Malformed> {
        if bytes.len() < 8 {
            return Err(Malformed::Length(bytes.len()));
        }
        let mut header = Self { bytes, version: Version::V1_0 };
        expect("magic number", header.field(0) == magic)?;
        header.version = match (header.u16(4), header.u16(6)) {
            (1, 0) => Version::V1_0,
            (1, 1) => Version::V1_1,
            (1, 2) => Version::V1_2,
            (major, minor) => return Err(Malformed::Version(major, minor)),
        };
        if !lengths(header.version).contains(&bytes.len()) {
            return Err(Malformed::Length(bytes.len()));
        }
        let end = bytes.len() - 4;
        expect("CRC", header.u32(end) == crc(&bytes[..end]))?;
        expect("length field", usize::from(header.u16(8)) == bytes.len())?;
        expect("flag", header.u32(12) == 0)?;
        expect("stream", header.u64(16) == STREAM)?;
        Ok(header)
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.bytes[at..].first_chunk().expect("the length has been checked")
    }

    fn u16(&self, at: usize) -> u16 {
        u16::from_be_bytes(self.field(at))
    }

    fn u32(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.field(at))
    }

    fn u64(&self, at: usize) -> u64 {
        u64::from_be_bytes(self.field(at))
    }
}
