//! Arithmetic on pixels.
//!
//! A GPU converts between floats and integers at an eighth of the speed at which it adds. From 2²³
//! on, a float's lowest bits are its integer value, so both conversions here are additions.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::math::mul_add;

const TWO_TO_23: f32 = 8_388_608.0;

/// The same as `pixel as f32`.
#[inline(always)]
pub fn to_float(pixel: u16) -> f32 {
    f32::from_bits(TWO_TO_23.to_bits() | u32::from(pixel)) - TWO_TO_23
}

/// Clamps to 0..=65535 and rounds to the nearest integer, with ties to even. NaN gives 0.
#[inline(always)]
#[allow(clippy::manual_clamp, reason = "`clamp` keeps a NaN")]
pub fn to_pixel(value: f32) -> u16 {
    (value.max(0.0).min(65535.0) + TWO_TO_23).to_bits() as u16
}

/// `scale × pixel + offset`, with one rounding in `f32` and then [`to_pixel`].
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Transform {
    scale: f32,
    offset: f32,
}

impl Transform {
    /// Leaves each pixel as it is.
    pub const IDENTITY: Self = Self { scale: 1.0, offset: 0.0 };

    /// The transform, or `None` unless both numbers are finite.
    pub fn new(scale: f32, offset: f32) -> Option<Self> {
        (scale.is_finite() && offset.is_finite()).then_some(Self { scale, offset })
    }

    /// Transforms one pixel.
    #[inline(always)]
    pub fn apply(self, pixel: u16) -> u16 {
        to_pixel(mul_add(self.scale, to_float(pixel), self.offset))
    }
}
