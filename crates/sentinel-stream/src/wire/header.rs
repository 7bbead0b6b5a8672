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

/// `DQRI`; then version 1, no flags, and the header's length.
const START: u64 = u64::from_be_bytes([b'D', b'Q', b'R', b'I', 1, 0, 0, Header::BYTES as u8]);

/// The CRC-32C of a header with these three big-endian words after its start, and zeros after them.
#[inline]
#[allow(unsafe_code)]
fn crc(a: u64, b: u64, c: u64) -> u32 {
    // The library takes longer to set up than this takes in all, and it runs for each packet.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") {
        #[target_feature(enable = "sse4.2")]
        fn by_instruction(a: u64, b: u64, c: u64) -> u32 {
            use std::arch::x86_64::{_mm_crc32_u16, _mm_crc32_u32, _mm_crc32_u64};
            let add = |crc, word: u64| _mm_crc32_u64(crc, word.swap_bytes());
            let crc = add(add(add(add(u32::MAX.into(), START), a), b), c);
            !_mm_crc32_u16(_mm_crc32_u32(crc as u32, 0), 0)
        }
        // SAFETY: the processor has the instruction.
        return unsafe { by_instruction(a, b, c) };
    }
    crc_by_library(a, b, c)
}

fn crc_by_library(a: u64, b: u64, c: u64) -> u32 {
    crc32c::crc32c(&bytemuck::bytes_of(&[START, a, b, c, 0].map(u64::to_be))[..Header::BYTES])
}

impl Header {
    /// The length of a header.
    pub const BYTES: usize = 38;

    /// Where the packet sequence lies in a header.
    pub(crate) const PACKET_SEQUENCE_OFFSET: usize = 22;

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
    #[inline(always)]
    pub fn parse(captured: &[u8], sent_len: usize) -> Result<Self, Reject> {
        let require = |holds: bool, otherwise| if holds { Ok(()) } else { Err(otherwise) };

        require(sent_len >= Self::BYTES, Reject::BadLength)?;
        let bytes = captured.first_chunk::<{ Self::BYTES }>().ok_or(Reject::Truncated)?;
        let word = |index: usize| u64::from_be_bytes(bytes.as_chunks().0[index]);
        let [.., crc_2, crc_3, r0, r1, r2, r3] = *bytes;
        let (a, b, c) = (word(1), word(2), word(3));
        require(word(0) >> 32 == START >> 32, Reject::BadMagic)?;
        require(word(0) == START && [r0, r1, r2, r3] == [0; 4], Reject::BadVersion)?;
        let sent_crc = (c as u32) << 16 | u32::from(u16::from_be_bytes([crc_2, crc_3]));
        require(sent_crc == crc(a, b, c >> 16 << 16), Reject::BadCrc)?;
        let header = Self {
            slot: (a >> 48) as u16,
            batch: (a >> 16) as u32,
            epoch: a << 48 | b >> 16,
            payload_len: (c >> 32) as u16,
            fragments_per_batch: (c >> 16) as u16,
        };
        require(sent_len == Self::BYTES + usize::from(header.payload_len), Reject::BadLength)?;
        let in_sequence = (b << 16 | c >> 48) as u32 == header.packet_sequence();
        let in_batch = header.slot < header.fragments_per_batch;
        require(header.epoch != 0 && in_batch && in_sequence, Reject::BadField)?;
        Ok(header)
    }

    /// The header as it is sent.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        self.write(&mut bytes);
        bytes
    }

    /// The same, to the start of `bytes`. Whole words are quicker to write and to read back.
    #[inline]
    pub(crate) fn write(&self, bytes: &mut [u8]) {
        let sequence = u64::from(self.packet_sequence());
        let a = u64::from(self.slot) << 48 | u64::from(self.batch) << 16 | self.epoch >> 48;
        let b = self.epoch << 16 | sequence >> 16;
        let c = sequence << 48
            | u64::from(self.payload_len) << 32
            | u64::from(self.fragments_per_batch) << 16;
        let crc = crc(a, b, c);
        let (words, rest) = bytes[..Self::BYTES].as_chunks_mut();
        for (place, word) in words.iter_mut().zip([START, a, b, c | u64::from(crc >> 16)]) {
            *place = word.to_be_bytes();
        }
        rest.copy_from_slice(&(u64::from(crc) << 48).to_be_bytes()[..6]);
    }

    #[inline]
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

        let mut bytes = example().to_bytes();
        bytes[Header::PACKET_SEQUENCE_OFFSET..][..4].fill(0);
        bytes[30..34].fill(0);
        let crc = crc32c::crc32c(&bytes);
        bytes[30..34].copy_from_slice(&crc.to_be_bytes());
        assert_eq!(Header::parse(&bytes, SENT_LEN), Err(Reject::BadField));
    }

    #[test]
    fn both_ways_give_one_crc() {
        assert_eq!(
            crc(1 << 60, u64::MAX / 3, 7 << 16),
            crc_by_library(1 << 60, u64::MAX / 3, 7 << 16)
        );
    }

    #[test]
    fn a_short_datagram_differs_from_a_short_capture() {
        assert_eq!(Header::parse(&[0; 10], 10), Err(Reject::BadLength));
        assert_eq!(Header::parse(&[0; 10], SENT_LEN), Err(Reject::Truncated));
    }
}
