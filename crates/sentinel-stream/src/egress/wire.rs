//! The headers of protocol versions 1.0 and 1.1, as `docs/wire-formats.md` lays them out.

use std::fmt;

/// The Active Message that carries a [`Control`] header.
pub const CONTROL_ID: u16 = 0x10;
/// The Active Message that carries a [`Data`] header and its images.
pub const DATA_ID: u16 = 0x20;

const CONTROL_MAGIC: [u8; 4] = *b"DQUC";
const DATA_MAGIC: [u8; 4] = *b"DQUG";
const DATA_BYTES: usize = 72;
const IMAGE_TYPE: u16 = 1;
const STREAM: u64 = 1;
const SCHEMA: u32 = 1;

/// A version of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// A known number of standard images, one to a message.
    V1_0,
    /// Any length and geometry, batches, mixed memory kinds, heartbeats and leaving.
    #[default]
    V1_1,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// The stream's length. In 1.1, 0 stands for any.
    pub images: u64,
    /// The receiver's slots.
    pub slots: u32,
    /// The size of an image.
    pub image_bytes: u32,
    /// Pixels in a row. This field and those below exist only in 1.1.
    pub width: u32,
    /// Rows in an image.
    pub height: u32,
    /// The most images in a message.
    pub batch: u32,
    /// Slots that are still taken by images of an earlier connection.
    pub held: u32,
    /// How long either end may be silent, in milliseconds. The producer sets it.
    pub timeout_ms: u32,
}

/// Why a producer turns a receiver away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The two ends disagree about the stream.
    Mismatch = 1,
    /// The receiver has no slots, or more than the producer allows.
    TooManySlots = 2,
    /// The receiver broke the protocol. Only in 1.1.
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
    /// The producer refuses. In 1.1 it gives its own terms.
    Reject { reason: Reason, terms: Terms },
    /// Slots released so far and, in 1.1, images delivered so far.
    Credit { released: u64, delivered: u64 },
    /// The stream is over: of `generated` sequence numbers, `admitted` went to this receiver.
    Eos { generated: u64, admitted: u64, dropped: u64 },
    /// Every admitted image was delivered.
    EosAck { delivered: u64 },
    /// The producer is alive. Only in 1.1.
    Keepalive,
    /// The receiver wants no more images. Only in 1.1.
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

/// The header of one image or, in 1.1, of several with consecutive sequence numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    /// The version of the session.
    pub version: Version,
    /// The session's random number.
    pub epoch: u64,
    /// The first image's sequence number.
    pub sequence: u64,
    /// How many images the session carried before this message.
    pub ordinal: u64,
    /// The size of the payload.
    pub bytes: u32,
}

/// Why a header was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Malformed {
    #[error("a header of the wrong length, {0} bytes")]
    Length(usize),
    #[error("a header of version {0}.{1}, which is neither 1.0 nor 1.1")]
    Version(u16, u16),
    #[error("a header with a wrong {0}")]
    Field(&'static str),
}

impl Version {
    const fn control_bytes(self) -> usize {
        match self {
            Self::V1_0 => 64,
            Self::V1_1 => 84,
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
        let none = Terms::default();
        let sizes = |terms: Terms| u64::from(terms.slots) << 32 | u64::from(terms.image_bytes);
        let (kind, values, terms) = match self.body {
            Body::Hello { nonce, terms } => (1, [terms.images, nonce, sizes(terms)], terms),
            Body::Accept { nonce, terms } => (2, [terms.images, nonce, sizes(terms)], terms),
            Body::Reject { reason, terms } => {
                (3, [reason as u64, terms.images, sizes(terms)], terms)
            }
            Body::Credit { released, delivered } => (4, [released, delivered, 0], none),
            Body::Eos { generated, admitted, dropped } => (5, [generated, admitted, dropped], none),
            Body::EosAck { delivered } => (6, [delivered, 0, 0], none),
            Body::Keepalive => (7, [0; 3], none),
            Body::Leave => (8, [0; 3], none),
        };
        let mut header =
            begin(CONTROL_MAGIC, self.version, self.version.control_bytes(), kind, self.epoch);
        header.extend(values.map(u64::to_be_bytes).as_flattened());
        header.extend((self.memory as u32).to_be_bytes());
        if self.version == Version::V1_1 {
            let more = [terms.width, terms.height, terms.batch, terms.held, terms.timeout_ms];
            header.extend(more.map(u32::to_be_bytes).as_flattened());
        }
        seal(header)
    }

    /// Checks and reads a header.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let header = Header::check(bytes, CONTROL_MAGIC, Version::control_bytes)?;
        let extended = header.version == Version::V1_1;
        let [first, second, third] = [32, 40, 48].map(|at| header.u64(at));
        let [width, height, batch, held, timeout_ms] =
            [60, 64, 68, 72, 76].map(|at| if extended { header.u32(at) } else { 0 });
        let (slots, image_bytes) = (header.u32(48), header.u32(52));
        let terms =
            |images| Terms { images, slots, image_bytes, width, height, batch, held, timeout_ms };
        let body = match header.u16(10) {
            1 => Body::Hello { nonce: second, terms: terms(first) },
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
            4 => Body::Credit { released: first, delivered: second },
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
        Ok(Self { version: header.version, epoch: header.u64(24), memory, body })
    }
}

impl Data {
    /// The bytes of the header, with zero for the optional timestamp and payload CRC.
    pub fn encode(&self) -> Vec<u8> {
        let mut header = begin(DATA_MAGIC, self.version, DATA_BYTES, IMAGE_TYPE, self.epoch);
        header.extend(self.sequence.to_be_bytes());
        header.extend(self.bytes.to_be_bytes());
        header.extend(SCHEMA.to_be_bytes());
        header.extend([0; 12]);
        header.extend(self.ordinal.to_be_bytes());
        seal(header)
    }

    /// Checks and reads a header.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let header = Header::check(bytes, DATA_MAGIC, |_| DATA_BYTES)?;
        expect("type", header.u16(10) == IMAGE_TYPE)?;
        expect("schema", header.u32(44) == SCHEMA)?;
        Ok(Self {
            version: header.version,
            epoch: header.u64(24),
            sequence: header.u64(32),
            ordinal: header.u64(60),
            bytes: header.u32(40),
        })
    }
}

/// The 32 bytes that every header starts with.
fn begin(magic: [u8; 4], version: Version, length: usize, kind: u16, epoch: u64) -> Vec<u8> {
    let mut header = Vec::with_capacity(length);
    header.extend(magic);
    header.extend([1, version as u16, length as u16, kind].map(u16::to_be_bytes).as_flattened());
    header.extend(0_u32.to_be_bytes());
    header.extend([STREAM, epoch].map(u64::to_be_bytes).as_flattened());
    header
}

/// Appends the CRC, which ends every header.
fn seal(mut header: Vec<u8>) -> Vec<u8> {
    header.extend(crc(&header).to_be_bytes());
    header
}

fn crc(before_the_crc: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(before_the_crc), &[0; 4])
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
        length: fn(Version) -> usize,
    ) -> Result<Self, Malformed> {
        if bytes.len() < 8 {
            return Err(Malformed::Length(bytes.len()));
        }
        let mut header = Self { bytes, version: Version::V1_0 };
        expect("magic number", header.field(0) == magic)?;
        header.version = match (header.u16(4), header.u16(6)) {
            (1, 0) => Version::V1_0,
            (1, 1) => Version::V1_1,
            (major, minor) => return Err(Malformed::Version(major, minor)),
        };
        if bytes.len() != length(header.version) {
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
        std::array::from_fn(|i| self.bytes[at + i])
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

#[cfg(test)]
mod tests {
    use super::*;

    const TERMS: Terms = Terms {
        images: 1000,
        slots: 4,
        image_bytes: 131_072,
        width: 0,
        height: 0,
        batch: 0,
        held: 0,
        timeout_ms: 0,
    };
    const HELLO: Control = Control {
        version: Version::V1_0,
        epoch: 0,
        memory: MemoryKind::Device,
        body: Body::Hello { nonce: 9, terms: TERMS },
    };
    const DATA: Data =
        Data { version: Version::V1_0, epoch: 7, sequence: 5, ordinal: 3, bytes: 131_072 };

    fn hex(bytes: Vec<u8>) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn version_1_0_is_laid_out_as_specified() {
        assert_eq!(
            hex(HELLO.encode()),
            "4451554300010000004000010000000000000000000000010000000000000000\
             00000000000003e80000000000000009000000040002000000000002813e5b46"
        );
        assert_eq!(
            hex(DATA.encode()),
            "4451554700010000004800010000000000000000000000010000000000000007\
             000000000000000500020000000000010000000000000000000000000000000000000003253ded7c"
        );
    }

    #[test]
    fn every_message_reads_back() {
        let terms = Terms { width: 1, height: 2, batch: 3, held: 4, timeout_ms: 5, ..TERMS };
        for body in [
            Body::Hello { nonce: 6, terms },
            Body::Accept { nonce: 6, terms },
            Body::Reject { reason: Reason::Violation, terms },
            Body::Credit { released: 1, delivered: 2 },
            Body::Eos { generated: 3, admitted: 2, dropped: 1 },
            Body::EosAck { delivered: u64::MAX },
            Body::Keepalive,
            Body::Leave,
        ] {
            let control = Control { version: Version::V1_1, epoch: 7, body, ..HELLO };
            assert_eq!(Control::decode(&control.encode()), Ok(control));
        }
        assert_eq!(Control::decode(&HELLO.encode()), Ok(HELLO));
        assert_eq!(Data::decode(&DATA.encode()), Ok(DATA));
    }

    #[test]
    fn any_flipped_bit_or_cut_is_refused() {
        let header = DATA.encode();
        for bit in 0..header.len() * 8 {
            let mut flipped = header.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(Data::decode(&flipped).is_err() && Data::decode(&header[..bit / 8]).is_err());
        }
    }

    #[test]
    fn a_wrong_field_is_named_even_under_a_right_crc() {
        for (at, value, refusal) in [
            (5, 2, Malformed::Version(2, 0)),
            (7, 1, Malformed::Length(64)),
            (9, 72, Malformed::Field("length field")),
            (11, 7, Malformed::Field("type")),
            (11, 3, Malformed::Field("reason")),
            (15, 1, Malformed::Field("flag")),
            (23, 2, Malformed::Field("stream")),
            (59, 3, Malformed::Field("memory kind")),
        ] {
            let mut header = HELLO.encode()[..60].to_vec();
            header[at] = value;
            assert_eq!(Control::decode(&seal(header)), Err(refusal));
        }
    }
}
