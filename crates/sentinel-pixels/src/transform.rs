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
        to_pixel(self.apply_f32(to_float(pixel)))
    }

    /// The same for 8 bits, clamped to 0..=255.
    #[inline(always)]
    pub fn apply_u8(self, pixel: u8) -> u8 {
        self.apply(pixel.into()).min(255) as u8
    }

    /// The same for 32 bits, in `f64`, which holds each such pixel exactly.
    #[inline(always)]
    #[allow(clippy::manual_clamp, reason = "`clamp` may panic")]
    pub fn apply_u32(self, pixel: u32) -> u32 {
        const TWO_TO_52: f64 = (1_u64 << 52) as f64;
        let value: f64 = mul_add(self.scale.into(), pixel.into(), self.offset.into());
        (value.max(0.0).min(u32::MAX.into()) + TWO_TO_52).to_bits() as u32
    }

    /// The same for a float, with no clamp and no rounding to an integer.
    #[inline(always)]
    pub fn apply_f32(self, pixel: f32) -> f32 {
        mul_add(self.scale, pixel, self.offset)
    }
}
