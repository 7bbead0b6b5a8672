//! An image as a grey PNG, with automatic contrast.

use anyhow::Result;
use bytemuck::Pod;
use sentinel_stream::slots::Lease;
use sentinel_stream::{PixelType, Shape};

/// A larger image is thinned out to at most this many pixels each way.
const MAX_SIDE: usize = 2048;
/// This share of the pixels is black, and as many are white, so that a few hot ones spoil nothing.
const CLIPPED: f64 = 0.005;
/// The contrast is taken from about this many pixels. A prime, so that they fall in no pattern.
const SAMPLES: usize = 16_381;

pub struct Picture {
    pub png: Vec<u8>,
    /// The values that show as black and as white.
    pub range: [f32; 2],
}

impl Picture {
    pub fn of(slot: &Lease, shape: Shape) -> Result<Self> {
        let step = shape.width.max(shape.height).div_ceil(MAX_SIDE);
        let values = match shape.pixel {
            PixelType::U8 => thin::<u8>(slot, shape, step, f32::from),
            PixelType::U16 => thin::<u16>(slot, shape, step, f32::from),
            PixelType::U32 => thin::<u32>(slot, shape, step, |value| value as f32),
            PixelType::F32 => thin::<f32>(slot, shape, step, |value| value),
        }?;
        let (range, grey) = to_grey(&values);

        let (width, height) = (shape.width.div_ceil(step), shape.height.div_ceil(step));
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, width as u32, height as u32);
        encoder.set_color(png::ColorType::Grayscale);
        encoder.set_compression(png::Compression::Fastest);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&grey)?;
        writer.finish()?;
        Ok(Self { png, range })
    }
}

/// Every `step`th pixel of every `step`th row.
fn thin<P: Pod>(
    slot: &Lease,
    shape: Shape,
    step: usize,
    value: impl Fn(P) -> f32,
) -> Result<Vec<f32>> {
    let (pixels, mut values) = (slot.pixels_as::<P>()?, Vec::new());
    for row in pixels.chunks(shape.width).step_by(step) {
        values.extend(row.iter().step_by(step).map(|&pixel| value(pixel)));
    }
    Ok(values)
}

/// What is not a number comes out black.
fn to_grey(values: &[f32]) -> ([f32; 2], Vec<u8>) {
    let finite = |step| values.iter().step_by(step).copied().filter(|value| value.is_finite());
    let mut sample = Vec::from_iter(finite((values.len() / SAMPLES) | 1));
    sample.sort_unstable_by(f32::total_cmp);
    let kept = &sample[(sample.len() as f64 * CLIPPED) as usize..];
    let kept = &kept[..kept.len() - (sample.len() - kept.len())];
    let [black, white] = match *kept {
        [black, .., white] if black < white => [black, white],
        // Nearly all pixels are alike, and the few others are the picture.
        _ => {
            [finite(1).reduce(f32::min), finite(1).reduce(f32::max)].map(Option::unwrap_or_default)
        }
    };
    let scale = 255.0 / (white - black);
    ([black, white], values.iter().map(|value| ((value - black) * scale + 0.5) as u8).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_and_dead_pixels_do_not_set_the_contrast() {
        let mut values = Vec::from_iter((0..1000).map(|value| 100.0 + value as f32));
        values[..4].copy_from_slice(&[65535.0, f32::NAN, f32::INFINITY, 0.0]);
        let ([black, white], grey) = to_grey(&values);
        assert!((100.0..110.0).contains(&black) && (1090.0..1100.0).contains(&white));
        assert_eq!((&grey[..4], grey[501]), (&[255, 0, 255, 0][..], 127));
    }

    #[test]
    fn a_few_photons_show_and_a_blank_image_is_black() {
        let mut values = vec![0.0; 100_000];
        assert!(to_grey(&values).1.iter().all(|&grey| grey == 0));
        values[77] = 3.0;
        assert_eq!(to_grey(&values).1[76..79], [0, 255, 0]);
        assert_eq!(to_grey(&[f32::NAN]).1, [0]);
    }
}
