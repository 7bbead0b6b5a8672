//! The GPU's approximate functions of `f32`, which take one to four instructions each.
//!
//! They take a subnormal number for zero, and give zero for one. The CPU backend computes them more
//! exactly, so **the last bits differ between backends**.

use core::f32::consts::{LN_2, LOG2_E};

use crate::arch::approximate;

macro_rules! functions {
    ($(#[$doc:meta] $name:ident($($arg:ident),*) = $value:expr;)*) => {$(
        #[$doc]
        #[inline(always)]
        pub fn $name($($arg: f32),*) -> f32 {
            $value
        }
    )*};
}

functions! {
    /// 2 to the power `x`, to a relative error of 10⁻⁶.
    exp2(x) = approximate::exp2(x);
    /// e to the power `x`, to a relative error of 10⁻⁵.
    exp(x) = exp2(x * LOG2_E);
    /// The logarithm to base 2, to 10⁻⁶ of itself or of 1, whichever is greater.
    log2(x) = approximate::log2(x);
    /// The natural logarithm, as exact as [`log2`].
    ln(x) = log2(x) * LN_2;
    /// The sine of `x` radians, to within 10⁻⁶ from -π to π, and less exactly further out.
    sin(x) = approximate::sin(x);
    /// The cosine of `x` radians, as exact as [`sin`].
    cos(x) = approximate::cos(x);
    /// The hyperbolic tangent, to within 10⁻⁶.
    tanh(x) = 1.0 - 2.0 * recip(exp2(x * (2.0 * LOG2_E)) + 1.0);
    /// The square root, to a relative error of 10⁻⁶.
    sqrt(x) = approximate::sqrt(x);
    /// 1 over the square root, to a relative error of 10⁻⁶.
    rsqrt(x) = approximate::rsqrt(x);
    /// `1 / x`, to a relative error of 10⁻⁶.
    recip(x) = approximate::recip(x);
}
