//! Conversions of half floats with a GPU's NaNs, and stand-ins for its approximations.

use half::f16;

#[inline]
pub fn widen_f16(value: f16) -> f32 {
    if value.is_nan() { f32::from_bits(0x7fff_ffff) } else { value.to_f32() }
}

#[inline]
pub fn widen_f16_pair(pair: u32) -> [f32; 2] {
    bytemuck::cast::<u32, [f16; 2]>(pair).map(widen_f16)
}

#[inline]
pub fn narrow_to_f16(value: f32) -> f16 {
    if value.is_nan() { f16::from_bits(0x7fff) } else { f16::from_f32(value) }
}

/// These take a subnormal number for zero, as a GPU's do.
pub mod approximate {
    fn flush(x: f32) -> f32 {
        if x.is_subnormal() { 0f32.copysign(x) } else { x }
    }

    macro_rules! functions {
        ($($name:ident = $exact:expr),*) => {$(
            #[inline]
            pub fn $name(x: f32) -> f32 {
                flush($exact(flush(x)))
            }
        )*};
    }

    functions!(exp2 = f32::exp2, log2 = f32::log2, sin = f32::sin, cos = f32::cos);
    functions!(sqrt = f32::sqrt, rsqrt = |x: f32| x.sqrt().recip(), recip = f32::recip);
}
