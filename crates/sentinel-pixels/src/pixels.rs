use bytemuck::{Pod, Zeroable};

/// Sixteen bytes of neighbouring pixels: the most that a lane moves in one access.
///
/// They are held in words, so that the GPU compiler never splits an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Pixels(pub(crate) [u32; 4]);

impl Pixels {
    /// The number of pixels, if they are `u16`.
    pub const LEN: usize = 8;

    pub(crate) const ZERO: Self = Self([0; 4]);

    /// The pixels `pixel(0)` to `pixel(7)`.
    #[inline(always)]
    pub fn from_fn(mut pixel: impl FnMut(usize) -> u16) -> Self {
        let mut pair = |first| u32::from(pixel(first)) | u32::from(pixel(first + 1)) << 16;
        Self([pair(0), pair(2), pair(4), pair(6)])
    }

    /// All the bits, with the first pixel's lowest.
    #[inline(always)]
    pub(crate) fn bits(self) -> u128 {
        let word = |index: usize| u128::from(self.0[index]) << (32 * index);
        word(0) | word(1) | word(2) | word(3)
    }

    /// The same as `!=`, which a GPU would do byte by byte.
    #[inline(always)]
    pub(crate) fn differs(self, other: Self) -> bool {
        (0..4).fold(0, |bits, i| bits | self.0[i] ^ other.0[i]) != 0
    }

    /// Pixel `index`, which is below [`LEN`](Self::LEN).
    #[inline(always)]
    pub fn get(self, index: usize) -> u16 {
        (self.0[index / 2] >> (16 * (index % 2))) as u16
    }
}
