//! The test pattern: an image that its sequence number alone determines.

/// Apart from their first [`STAMP_PIXELS`], images repeat after this many.
pub const PERIOD: u64 = 16;

/// The pixels at the start of an image that hold its sequence number, low word first.
pub const STAMP_PIXELS: usize = 4;

/// Pixel `index` of image `sequence`.
#[inline]
pub fn pixel(sequence: u64, index: usize) -> u16 {
    if index < STAMP_PIXELS {
        return (sequence >> (16 * index)) as u16;
    }
    let image = (sequence % PERIOD).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = image.wrapping_add((index as u64).wrapping_mul(0xd1b5_4a32_d192_ed03));
    (mixed ^ (mixed >> 32)) as u16
}

/// Fills `bytes` with the little-endian pixels of image `sequence`, from pixel `first` on.
pub fn fill(sequence: u64, first: usize, bytes: &mut [u8]) {
    for (index, pair) in (first..).zip(bytes.as_chunks_mut().0) {
        *pair = pixel(sequence, index).to_le_bytes();
    }
}

/// The same from byte `first` on. An image of any other type has these bytes too.
pub fn fill_bytes(sequence: u64, first: usize, bytes: &mut [u8]) {
    let byte = |index: usize| pixel(sequence, index / 2).to_le_bytes()[index % 2];
    fill(sequence, first.div_ceil(2), bytes.get_mut(first % 2..).unwrap_or_default());
    if let Some(last) = bytes.len().checked_sub(1) {
        (bytes[0], bytes[last]) = (byte(first), byte(first + last));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_published_formula() {
        assert_eq!(
            [0, 1, 2, 3].map(|i| pixel(0x0123_4567_89ab_cdef, i)),
            [0xcdef, 0x89ab, 0x4567, 0x0123]
        );
        assert_eq!(pixel(0, 4), 0x9cc7);
        assert_eq!(pixel(5, 100), 0x5dec);
        assert_eq!(pixel(1099511627783, 65535), 0xace2);
    }
}
