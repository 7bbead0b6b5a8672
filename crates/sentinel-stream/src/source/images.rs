use std::ops::Range;

use crate::npy::NpyReader;
use crate::{Error, Geometry, pattern};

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
    pub fn pattern(geometry: &Geometry) -> Self {
        let bytes = geometry.image_bytes();
        let kept = if bytes <= Self::MAX_KEPT_IMAGE_BYTES { pattern::PERIOD } else { 0 };
        let image = |sequence| {
            let mut image = vec![0; bytes];
            pattern::fill(sequence, 0, &mut image);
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

    pub(super) fn check(&self, geometry: &Geometry) -> Result<(), Error> {
        let (width, height) = (geometry.width(), geometry.height());
        let problem = match &self.0 {
            Kind::File(file) if file.count() == 0 => "the file has no images".into(),
            Kind::File(file) if (file.width(), file.height()) != (width, height) => format!(
                "the file's images are {} x {} pixels, not {width} x {height}",
                file.width(),
                file.height()
            ),
            Kind::Pattern(kept)
                if kept.iter().any(|image| image.len() != geometry.image_bytes()) =>
            {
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
        position: u64,
        sequence: u64,
        bytes: Range<usize>,
        scratch: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let scratch = &mut scratch[..bytes.len()];
        match &self.0 {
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
                pattern::fill(sequence, bytes.start / 2, &mut scratch[..fresh]);
            }
        }
        Ok(scratch)
    }
}
