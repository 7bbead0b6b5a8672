use std::ops::Range;

use crate::format::Layout;
use crate::npy::NpyReader;
use crate::{Encoding, Error, Shape, pattern};

/// The pixels that a source sends.
#[derive(Debug)]
pub struct Images(Kind);

#[derive(Debug)]
enum Kind {
    /// One period of the pattern, or nothing if that would be too large to keep.
    Pattern(Vec<Vec<u8>>),
    File(NpyReader),
}

impl Images {
    const MAX_KEPT_IMAGE_BYTES: usize = 8 << 20;

    /// The [test pattern](crate::pattern).
    pub fn pattern(layout: &Layout) -> Self {
        let bytes = layout.bytes();
        let kept = if bytes <= Self::MAX_KEPT_IMAGE_BYTES { pattern::PERIOD } else { 0 };
        let image = |sequence| {
            let mut image = vec![0; bytes];
            pattern::fill_bytes(sequence, 0, &mut image);
            image
        };
        Self(Kind::Pattern((0..kept).map(image).collect()))
    }

    /// The images of a `.npy` file.
    pub fn file(file: NpyReader) -> Self {
        Self(Kind::File(file))
    }

    pub(super) fn count(&self) -> Option<u64> {
        match &self.0 {
            Kind::Pattern(_) => None,
            Kind::File(file) => Some(file.count()),
        }
    }

    pub(super) fn check(&self, layout: &Layout) -> Result<(), Error> {
        let shape = |file: &NpyReader| Shape {
            width: file.width(),
            height: file.height(),
            pixel: file.pixel(),
        };
        let problem = match &self.0 {
            Kind::File(file) if file.count() == 0 => "the file has no images".into(),
            Kind::File(file) if shape(file) != layout.shape() => {
                format!("the file's images are {}, not {}", shape(file), layout.shape())
            }
            Kind::Pattern(kept) if kept.iter().any(|image| image.len() != layout.bytes()) => {
                "the pattern was made for another geometry".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Setting(problem))
    }

    /// These bytes of the stream's `position`th image, whose number is `sequence`. They are put in
    /// `scratch` unless they are at hand.
    pub(super) fn read<'a>(
        &'a self,
        layout: &Layout,
        position: u64,
        sequence: u64,
        bytes: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let scratch = &mut scratch[..bytes.len()];
        match &self.0 {
            Kind::File(file) if layout.encoding.bits() == 12 => {
                pack(file, position % file.count(), layout, bytes, scratch)?;
            }
            Kind::File(file) => file.read(position % file.count(), bytes.start, scratch)?,
            Kind::Pattern(kept) => {
                let stamp_bytes = (2 * pattern::STAMP_PIXELS).saturating_sub(bytes.start);
                let fresh = match kept.get((sequence % pattern::PERIOD) as usize) {
                    Some(image) if stamp_bytes == 0 => return Ok(&image[bytes]),
                    Some(image) => {
                        scratch.copy_from_slice(&image[bytes.clone()]);
                        stamp_bytes.min(bytes.len())
                    }
                    None => bytes.len(),
                };
                pattern::fill_bytes(sequence, bytes.start, &mut scratch[..fresh]);
            }
        }
        Ok(scratch)
    }
}

/// Fills `packed` with these bytes of an image of the file, packed to 12 bits.
fn pack(
    file: &NpyReader,
    index: u64,
    layout: &Layout,
    bytes: Range<usize>,
    packed: &mut [u8],
) -> Result<(), Error> {
    let (first, end) = (bytes.start / 3 * 2, bytes.end.div_ceil(3) * 2);
    let mut pixels = vec![0_u16; end - first];
    let present = end.min(layout.shape().pixels()) - first;
    file.read(index, 2 * first, bytemuck::cast_slice_mut(&mut pixels[..present]))?;
    if let Some(wide) = pixels.iter().find(|pixel| **pixel > 0xfff) {
        return Err(Error::Setting(format!(
            "image {index} has a pixel of {wide}, which 12 bits cannot hold"
        )));
    }
    let triples = pixels.as_chunks().0.iter().flat_map(|&[even, odd]| {
        let (outer, middle) = match layout.encoding {
            Encoding::Mono12Packed => (even >> 4, even & 0xf),
            _ => (even, even >> 8),
        };
        [outer as u8, (middle | odd << 4) as u8, (odd >> 4) as u8]
    });
    packed.iter_mut().zip(triples.skip(bytes.start % 3)).for_each(|(place, byte)| *place = byte);
    Ok(())
}
