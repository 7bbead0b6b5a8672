//! Pedestal and gain maps.

use std::path::Path;

use sentinel_pixels::{Calibration, PixelType};

use crate::npy::NpyReader;
use crate::{Error, Shape};

/// A pedestal and a gain for each pixel: in one plane, or in three for Jungfrau's gain stages.
#[derive(Clone, Debug)]
pub struct Maps {
    size: MapSize,
    values: Vec<Calibration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct MapSize {
    pub width: usize,
    pub height: usize,
    planes: usize,
}

impl Maps {
    /// Maps for images of this size, from the values of one plane or of three.
    pub fn new(width: usize, height: usize, values: Vec<Calibration>) -> Result<Self, Error> {
        let pixels = width.saturating_mul(height);
        match [1, 3]
            .into_iter()
            .find(|planes| pixels > 0 && pixels.saturating_mul(*planes) == values.len())
        {
            Some(planes) => Ok(Self { size: MapSize { width, height, planes }, values }),
            None => Err(Error::Setting(format!(
                "{} values are neither one plane of {width} x {height} pixels nor three",
                values.len()
            ))),
        }
    }

    /// Reads `.npy` arrays of any real type, each of shape `(height, width)` or `(3, height, width)`.
    /// Without a pedestal each is 0, and without a gain each is 1.
    pub fn load(pedestal: Option<&Path>, gain: Option<&Path>) -> Result<Self, Error> {
        let (mut size, mut planes) = (None, 1);
        let mut read = |path: Option<&Path>, absent: f32| {
            let Some(path) = path else {
                return Ok(vec![absent]);
            };
            let file = NpyReader::open_any(path)?;
            let found = (file.width(), file.height());
            let refuse = |problem| Err(Error::Setting(format!("{} has {problem}", path.display())));
            if ![1, 3].contains(&file.count()) {
                return refuse(format!(
                    "{} planes; a map has one, or three for gain stages",
                    file.count()
                ));
            }
            if found != *size.get_or_insert(found) {
                return refuse(format!(
                    "{} x {} pixels, and the pedestal has not",
                    found.0, found.1
                ));
            }
            if !(1..=Shape::MAX_BYTES).contains(&(found.0 * found.1)) {
                return refuse(format!("{} x {} pixels, which no image has", found.0, found.1));
            }
            planes = planes.max(file.count() as usize);
            Ok(file.to_f32()?)
        };
        let (pedestals, gains) = (read(pedestal, 0.0)?, read(gain, 1.0)?);
        let (width, height) =
            size.ok_or(Error::Setting("maps need a pedestal or a gain".into()))?;
        let pairs =
            pedestals.iter().cycle().zip(gains.iter().cycle()).take(planes * width * height);
        Self::new(
            width,
            height,
            pairs.map(|(&pedestal, &gain)| Calibration { pedestal, gain }).collect(),
        )
    }

    pub(super) fn size(&self) -> MapSize {
        self.size
    }

    pub(super) fn values(&self) -> &[Calibration] {
        &self.values
    }
}

impl MapSize {
    pub fn check(self, shape: Shape) -> Result<(), Error> {
        let Self { width, height, planes } = self;
        let problem = if (width, height) != (shape.width, shape.height) {
            let hint = ", as if transposed (NumPy's shape is height, then width)";
            let hint = if (height, width) == (shape.width, shape.height) { hint } else { "" };
            format!("the maps have {width} x {height} pixels{hint}")
        } else if planes == 3 && shape.pixel != PixelType::U16 {
            "maps with three planes are for gain stages in pixels of u16".into()
        } else {
            return Ok(());
        };
        Err(Error::Setting(format!("{problem}, but the images have {shape}")))
    }
}
