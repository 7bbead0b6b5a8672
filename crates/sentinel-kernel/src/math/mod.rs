//! Float maths for handlers, which `core` does not have.
//!
//! Each function takes `f32` or `f64` and gives the same bits on the GPU and on the CPU backend,
//! apart from the payload of a NaN. Those in [`fast`] do not.

pub mod fast;

use libm::Libm;

use crate::arch::ExactMaths;

/// Declares the functions: first those that are one instruction, then those that `libm` computes.
macro_rules! functions {
    (
        exact { $(#[$exact_doc:meta] $exact:ident($($exact_arg:ident),*);)* }
        libm { $(#[$doc:meta] $name:ident($($arg:ident),*) = $libm:ident;)* }
    ) => {
        /// `f32` or `f64`.
        pub trait Float: ExactMaths + Copy {
            $(#[doc(hidden)] fn $name($($arg: Self),*) -> Self;)*
        }

        impl Float for f32 {
            $(#[inline] fn $name($($arg: Self),*) -> Self { Libm::<Self>::$libm($($arg),*) })*
        }

        impl Float for f64 {
            $(#[inline] fn $name($($arg: Self),*) -> Self { Libm::<Self>::$libm($($arg),*) })*
        }

        $(#[$exact_doc] #[inline(always)] pub fn $exact<F: Float>($($exact_arg: F),*) -> F { F::$exact($($exact_arg),*) })*
        $(#[$doc] #[inline(always)] pub fn $name<F: Float>($($arg: F),*) -> F { F::$name($($arg),*) })*
    };
}

functions! {
    exact {
        /// The square root, correctly rounded.
        sqrt(x);
        /// `x * a + b` with one rounding.
        mul_add(x, a, b);
        /// The nearest whole number, with ties going to the even one.
        round_ties_even(x);
        /// The greatest whole number that is not above `x`.
        floor(x);
        /// The least whole number that is not below `x`.
        ceil(x);
    }
    libm {
        /// The sine of `x` radians.
        sin(x) = sin;
        /// The cosine of `x` radians.
        cos(x) = cos;
        /// The tangent of `x` radians.
        tan(x) = tan;
        /// The arcsine, in radians.
        asin(x) = asin;
        /// The arccosine, in radians.
        acos(x) = acos;
        /// The angle of the point (`x`, `y`), in radians.
        atan2(y, x) = atan2;
        /// The hyperbolic tangent.
        tanh(x) = tanh;
        /// The error function.
        erf(x) = erf;
        /// e to the power `x`.
        exp(x) = exp;
        /// 2 to the power `x`.
        exp2(x) = exp2;
        /// The natural logarithm.
        ln(x) = log;
        /// The logarithm to base 2.
        log2(x) = log2;
        /// The logarithm to base 10.
        log10(x) = log10;
        /// `x` to the power `y`.
        powf(x, y) = pow;
        /// `x % y`, exactly. The operator does not build for the GPU, where it would be inexact.
        rem(x, y) = fmod;
    }
}
