use bytemuck::{Pod, Zeroable};

use super::Reject;
use crate::Geometry;

/// The fields of a DQRI header that vary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// One run of a source; never zero.
    pub epoch: u64,
    /// The batch's number, modulo 2³².
    pub batch: u32,
    /// The fragment's place in its batch.
    pub slot: u16,
    /// Fragments in a batch.
    pub fragments_per_batch: u16,
    /// Bytes after the header.
    pub payload_len: u16,
}

/// The header as it is sent. Integers are big-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Layout {
    magic: [u8; 4],
    version: [u8; 4],
    slot: u16,
    batch: u32,
    epoch: u64,
    packet_sequence: u32,
    payload_len: u16,
    fragments_per_batch: u16,
    crc: u32,
    reserved: u32,
}

const MAGIC: [u8; 4] = *b"DQRI";
/// Version 1, no flags, and the header's length.
const VERSION: [u8; 4] = [1, 0, 0, Header::BYTES as u8];
const _: () = assert!(size_of::<Layout>() == Header::BYTES);

impl Layout {
    #[inline]
    fn checksum(self) -> u32 {
        // The library goes byte by byte up to an 8-byte boundary, so it is given an aligned copy.
        let mut words = [0_u64; Header::BYTES.div_ceil(8)];
        let bytes = &mut bytemuck::bytes_of_mut(&mut words)[..Header::BYTES];
        bytes.copy_from_slice(bytemuck::bytes_of(&Self { crc: 0, ..self }));
        crc32c::crc32c(bytes)
    }
}

impl Header {
    /// The length of a header.
    pub const BYTES: usize = 38;

    /// Where the packet sequence lies in a header.
    pub(crate) const PACKET_SEQUENCE_OFFSET: usize = std::mem::offset_of!(Layout, packet_sequence);

    /// The header of fragment `fragment` of image `sequence`.
    #[inline]
    pub fn new(geometry: &Geometry, epoch: u64, sequence: u64, fragment: usize) -> Self {
        let images = geometry.images_per_batch() as u64;
        let image_in_batch = (sequence % images) as usize;
        Self {
            epoch,
            batch: (sequence / images) as u32,
            slot: (image_in_batch * geometry.fragments_per_image() + fragment) as u16,
            fragments_per_batch: geometry.fragments_per_batch() as u16,
            payload_len: geometry.fragment(fragment).len() as u16,
        }
    }

    /// Checks the header at the start of a datagram that was sent with `sent_len` bytes, of which
    /// `captured` are at hand.
    #[inline]
    pub fn parse(captured: &[u8], sent_len: usize) -> Result<Self, Reject> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };

        require(sent_len >= Self::BYTES, Reject::BadLength)?;
        let layout: Layout =
            bytemuck::cast(*captured.first_chunk::<{ Self::BYTES }>().ok_or(Reject::Truncated)?);
        require(layout.magic == MAGIC, Reject::BadMagic)?;
        require(layout.version == VERSION && layout.reserved == 0, Reject::BadVersion)?;
        require(u32::from_be(layout.crc) == layout.checksum(), Reject::BadCrc)?;
        let header = Self {
            epoch: u64::from_be(layout.epoch),
            batch: u32::from_be(layout.batch),
            slot: u16::from_be(layout.slot),
            fragments_per_batch: u16::from_be(layout.fragments_per_batch),
            payload_len: u16::from_be(layout.payload_len),
        };
        require(sent_len == Self::BYTES + usize::from(header.payload_len), Reject::BadLength)?;
        let in_sequence = u32::from_be(layout.packet_sequence) == header.packet_sequence();
        let in_batch = header.slot < header.fragments_per_batch;
        require(header.epoch != 0 && in_batch && in_sequence, Reject::BadField)?;
        Ok(header)
    }

    /// The header as it is sent.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut layout = Layout {
            magic: MAGIC,
            version: VERSION,
            slot: self.slot.to_be(),
            batch: self.batch.to_be(),
            epoch: self.epoch.to_be(),
            packet_sequence: self.packet_sequence().to_be(),
            payload_len: self.payload_len.to_be(),
            fragments_per_batch: self.fragments_per_batch.to_be(),
            crc: 0,
            reserved: 0,
        };
        layout.crc = layout.checksum().to_be();
        bytemuck::cast(layout)
    }

    fn packet_sequence(&self) -> u32 {
        self.batch.wrapping_mul(self.fragments_per_batch.into()).wrapping_add(self.slot.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENT_LEN: usize = Header::BYTES + 8192;

    fn example() -> Header {
        Header::new(&Geometry::STANDARD, 7, 3 * 16, 5)
    }

    #[test]
    fn matches_the_published_example() {
        let bytes = example().to_bytes();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(
            hex,
            "445152490100002600050000000300000000000000070000030520000100f669764600000000"
        );
        assert_eq!(Header::parse(&bytes, SENT_LEN), Ok(example()));
    }

    #[test]
    fn every_flipped_bit_is_rejected() {
        for bit in 0..Header::BYTES * 8 {
            let mut bytes = example().to_bytes();
            bytes[bit / 8] ^= 1 << (bit % 8);
            let expected = match bit / 8 {
                0..4 => Reject::BadMagic,
                4..8 | 34.. => Reject::BadVersion,
                _ => Reject::BadCrc,
            };
            assert_eq!(Header::parse(&bytes, SENT_LEN), Err(expected), "bit {bit}");
        }
    }

    #[test]
    fn fields_are_checked_under_a_good_crc() {
        let parse = |header: Header| Header::parse(&header.to_bytes(), SENT_LEN);
        assert_eq!(parse(Header { epoch: 0, ..example() }), Err(Reject::BadField));
        assert_eq!(parse(Header { slot: 256, ..example() }), Err(Reject::BadField));
        assert_eq!(parse(Header { payload_len: 8190, ..example() }), Err(Reject::BadLength));

        let mut layout: Layout = bytemuck::cast(example().to_bytes());
        layout.packet_sequence = 0;
        layout.crc = layout.checksum().to_be();
        assert_eq!(Header::parse(bytemuck::bytes_of(&layout), SENT_LEN), Err(Reject::BadField));
    }

    #[test]
    fn a_short_datagram_differs_from_a_short_capture() {
        assert_eq!(Header::parse(&[0; 10], 10), Err(Reject::BadLength));
        assert_eq!(Header::parse(&[0; 10], SENT_LEN), Err(Reject::Truncated));
    }
}
