//! Where the payloads of one command lie.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{Encoding, PixelType};

/// How consecutive fragments lie in memory, and where they belong in their image. The pipeline
/// makes it, and a stage passes it on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The offset of the first payload in the image as it was sent.
    pub(crate) first: u32,
    /// The bytes of all the payloads.
    pub(crate) bytes: u32,
    /// The bytes of each but the last, and the room from its end to the next one's start.
    pub(crate) fragment: u16,
    pub(crate) gap: u16,
    /// From the lowest byte: the bytes before the first payload; the index of the encoding, or
    /// `FILL`; and whether the byte before, and the byte after, have been placed.
    details: u32,
}

impl Span {
    /// The most bytes of payload in one command.
    pub const MAX_BYTES: usize = 1 << 18;

    /// The widest gap between two payloads.
    pub const MAX_GAP: usize = u16::MAX as usize;

    const FILL: u8 = u8::MAX;

    /// These `bytes` of an image, in one payload that starts `skip` bytes into the packet memory.
    #[inline]
    pub fn new(encoding: Encoding, bytes: Range<u32>, skip: u8) -> Self {
        let code = Encoding::ALL.iter().take_while(|other| **other != encoding).count();
        Self::with_code(code as u8, bytes, skip)
    }

    /// These `bytes` of a finished image, to be filled with the 16 bytes of the packet memory.
    pub fn fill(bytes: Range<u32>) -> Self {
        Self::with_code(Self::FILL, bytes, 0)
    }

    /// The same bytes, in payloads of `fragment` bytes with `gap` bytes between them.
    #[inline]
    pub fn cut(self, fragment: u16, gap: u16) -> Self {
        Self { fragment, gap, ..self }
    }

    /// Says whether the byte before these, and the byte after, have been placed. A packed pixel
    /// that is split between two commands is finished by the later one.
    #[inline]
    pub fn beside(self, before: bool, after: bool) -> Self {
        Self { details: self.details | u32::from(before) << 16 | u32::from(after) << 24, ..self }
    }

    /// The type of the pixels, once they are unpacked.
    #[inline(always)]
    pub fn pixel(self) -> PixelType {
        match self.detail(1) {
            0 => PixelType::U8,
            2 => PixelType::U32,
            3 => PixelType::F32,
            _ => PixelType::U16,
        }
    }

    #[inline(always)]
    pub(crate) fn skip(self) -> u32 {
        self.detail(0).into()
    }

    #[inline(always)]
    pub(crate) fn is_fill(self) -> bool {
        self.detail(1) == Self::FILL
    }

    #[inline(always)]
    pub(crate) fn is_packed(self) -> bool {
        matches!(self.detail(1), 4 | 5)
    }

    /// Whether it is [`Encoding::Mono12Packed`].
    #[inline(always)]
    pub(crate) fn has_high_bits_first(self) -> bool {
        self.detail(1) == 5
    }

    #[inline(always)]
    pub(crate) fn has_neighbour(self, before: bool) -> bool {
        self.detail(if before { 2 } else { 3 }) != 0
    }

    #[inline(always)]
    fn detail(self, index: u32) -> u8 {
        (self.details >> (8 * index)) as u8
    }

    #[inline]
    fn with_code(code: u8, bytes: Range<u32>, skip: u8) -> Self {
        // With no gap, any fragment size describes one payload. This one is aligned.
        let details = u32::from(skip) | u32::from(code) << 8;
        Self {
            first: bytes.start,
            bytes: bytes.end - bytes.start,
            fragment: 1 << 15,
            gap: 0,
            details,
        }
    }
}

/// Maps a position among runs of `run` items to one in memory, where `gap` items follow each run.
#[derive(Clone, Copy)]
pub(crate) struct Gaps {
    run: u32,
    gap: u32,
    reciprocal: u32,
}

impl Gaps {
    #[inline(always)]
    pub fn new(run: u32, gap: u32) -> Self {
        Self { run, gap, reciprocal: u32::MAX / run }
    }

    /// The position in memory, and how many items are left in its run.
    #[inline(always)]
    pub fn locate(self, position: u32) -> (u32, u32) {
        // A GPU has no division. This product is the quotient, or one less.
        let estimate = ((u64::from(position) * u64::from(self.reciprocal)) >> 32) as u32;
        let runs = estimate + u32::from(position - estimate * self.run >= self.run);
        (
            position.wrapping_add(runs.wrapping_mul(self.gap)),
            self.run - (position - runs * self.run),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_keeps_its_encoding() {
        for encoding in Encoding::ALL {
            let span = Span::new(encoding, 0..12, 15).beside(true, true);
            assert_eq!(span.pixel(), encoding.pixel());
            assert_eq!(span.is_packed(), encoding.bits() == 12);
            assert_eq!(span.has_high_bits_first(), encoding == Encoding::Mono12Packed);
        }
    }
}
