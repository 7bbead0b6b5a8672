//! How DQRI images are cut into fragments and grouped into batches.

use std::fmt;
use std::ops::Range;

use crate::{Encoding, PixelType, Shape};

/// The size of a DQRI stream's images, fragments and batches, checked against the format's limits.
///
/// An image's last fragment is short when the fragment size does not divide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    width: usize,
    height: usize,
    encoding: Encoding,
    image_bytes: usize,
    fragment_bytes: usize,
    fragments_per_image: usize,
    images_per_batch: usize,
}

/// Why a [`Geometry`] was refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum GeometryError {
    #[error("an image of {width} x {height} pixels is outside the limits of 1 pixel to 128 MiB")]
    Image { width: usize, height: usize },
    #[error("a fragment of {0} bytes is not a whole number of pixels, up to {max} bytes", max = Geometry::MAX_FRAGMENT_BYTES)]
    Fragment(usize),
    #[error(
        "a batch of {images} images of {fragments} fragments each is outside the limits of 1 to \
         65535 fragments; use larger fragments or another batch size"
    )]
    Batch { images: usize, fragments: usize },
}

impl Geometry {
    /// 256 × 256 pixels in fragments of 8192 bytes, 16 images to a batch.
    pub const STANDARD: Self = Self {
        width: 256,
        height: 256,
        encoding: Encoding::Plain(PixelType::U16),
        image_bytes: 256 * 256 * 2,
        fragment_bytes: 8192,
        fragments_per_image: 16,
        images_per_batch: 16,
    };

    /// The largest image: 8192 × 8192 pixels.
    pub const MAX_IMAGE_BYTES: usize = Shape::MAX_BYTES;

    /// The largest fragment that fits a UDP datagram.
    pub const MAX_FRAGMENT_BYTES: usize = 65_468;

    /// Checks a geometry of `u16` pixels. With no `images_per_batch`, a batch has the standard 16 images, or as
    /// many as the header's 16-bit slot field can number.
    pub fn new(
        width: usize,
        height: usize,
        fragment_bytes: usize,
        images_per_batch: Option<usize>,
    ) -> Result<Self, GeometryError> {
        Self::encoded((width, height), Self::STANDARD.encoding, fragment_bytes, images_per_batch)
    }

    /// The same, for any pixels.
    pub fn encoded(
        (width, height): (usize, usize),
        encoding: Encoding,
        fragment_bytes: usize,
        images_per_batch: Option<usize>,
    ) -> Result<Self, GeometryError> {
        const MAX_SLOTS: usize = u16::MAX as usize;

        let shape = Shape { width, height, pixel: encoding.pixel() };
        if !(1..=Self::MAX_IMAGE_BYTES).contains(&shape.bytes()) {
            return Err(GeometryError::Image { width, height });
        }
        Self::check_fragment(fragment_bytes, encoding)?;
        let image_bytes = shape.sent_bytes(encoding);
        let fragments = image_bytes.div_ceil(fragment_bytes);
        let images = images_per_batch
            .unwrap_or((MAX_SLOTS / fragments).clamp(1, Self::STANDARD.images_per_batch));
        if !(1..=MAX_SLOTS).contains(&images.saturating_mul(fragments)) {
            return Err(GeometryError::Batch { images, fragments });
        }
        Ok(Self {
            width,
            height,
            encoding,
            image_bytes,
            fragment_bytes: fragment_bytes.min(image_bytes),
            fragments_per_image: fragments,
            images_per_batch: images,
        })
    }

    /// Packed pixels may be split between fragments, and others may not.
    pub(crate) fn check_fragment(bytes: usize, encoding: Encoding) -> Result<(), GeometryError> {
        let fits = (1..=Self::MAX_FRAGMENT_BYTES).contains(&bytes);
        let is_whole = bytes.is_multiple_of(encoding.bits() / 8);
        if fits && is_whole { Ok(()) } else { Err(GeometryError::Fragment(bytes)) }
    }

    /// How the pixels lie in fragments.
    pub const fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The images' size and pixel type.
    pub const fn shape(&self) -> Shape {
        Shape { width: self.width, height: self.height, pixel: self.encoding.pixel() }
    }

    /// Pixels in a row.
    pub const fn width(&self) -> usize {
        self.width
    }

    /// Rows in an image.
    pub const fn height(&self) -> usize {
        self.height
    }

    /// Pixels in an image.
    pub const fn pixels(&self) -> usize {
        self.width * self.height
    }

    /// Bytes in an image as it is sent.
    pub const fn image_bytes(&self) -> usize {
        self.image_bytes
    }

    /// Bytes in a full fragment.
    pub const fn fragment_bytes(&self) -> usize {
        self.fragment_bytes
    }

    /// Fragments in an image.
    pub const fn fragments_per_image(&self) -> usize {
        self.fragments_per_image
    }

    /// Images in a batch.
    pub const fn images_per_batch(&self) -> usize {
        self.images_per_batch
    }

    /// Fragments in a batch; at most `u16::MAX`.
    pub const fn fragments_per_batch(&self) -> usize {
        self.fragments_per_image * self.images_per_batch
    }

    /// The bytes of an image that fragment `index` carries.
    #[inline]
    pub fn fragment(&self, index: usize) -> Range<usize> {
        let start = index * self.fragment_bytes;
        start..self.image_bytes().min(start + self.fragment_bytes)
    }
}

impl Default for Geometry {
    fn default() -> Self {
        Self::STANDARD
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} x {} pixels of {} in fragments of {} bytes, {} images ({} fragments) to a batch",
            self.width,
            self.height,
            self.encoding.name(),
            self.fragment_bytes,
            self.images_per_batch,
            self.fragments_per_batch()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_geometry_is_consistent() {
        assert_eq!(Geometry::new(256, 256, 8192, None), Ok(Geometry::STANDARD));
    }

    #[test]
    fn a_large_image_in_small_fragments_gets_a_shorter_batch() {
        let geometry = Geometry::new(2048, 2048, 1424, None).unwrap();
        assert_eq!(geometry.images_per_batch(), 11);
        assert_eq!(geometry.fragment(5890), 8_387_360..8_388_608);
    }

    #[test]
    fn sizes_past_the_limits_are_refused() {
        use GeometryError::*;
        let refusal = |w, h, fragment, batch| Geometry::new(w, h, fragment, batch).unwrap_err();
        assert!(matches!(refusal(0, 256, 8192, None), Image { .. }));
        assert!(matches!(refusal(usize::MAX, 2, 8192, None), Image { .. }));
        assert!(matches!(refusal(256, 256, 1433, None), Fragment(_)));
        assert!(matches!(refusal(256, 256, 65_470, None), Fragment(_)));
        assert!(matches!(refusal(256, 256, 8192, Some(0)), Batch { .. }));
        assert!(matches!(refusal(256, 256, 2, None), Batch { .. }));
    }
}
