//! The operations of each type. One that can panic runs only where it would not.
//!
//! Those that the build refuses are missing: `%` of floats, and casts between floats and 128 bits.

use sentinel_kernel::math;

use crate::bits::{Bits, Outcome};

/// A type, and the source of each of its operations.
pub struct Type {
    /// As Rust spells it.
    pub name: &'static str,
    /// Its width.
    pub bits: u32,
    /// In the order that [`evaluate`] numbers them.
    pub operations: &'static [&'static str],
}

/// A number that is made from the low bits of a `u128`.
trait Operand {
    fn with_bits(bits: u128) -> Self;
}

/// Declares a module with `OPERATIONS`, and `evaluate`, which numbers them by their place.
macro_rules! operations {
    ($kind:ident, |$a:ident, $b:ident, $c:ident, $n:ident| $($operation:expr,)*) => {
        mod $kind {
            use super::*;

            type T = ::core::primitive::$kind;

            pub const OPERATIONS: &[&str] = &[$(stringify!($operation)),*];

            #[inline(never)]
            #[allow(unused_assignments, clippy::unnecessary_cast, reason = "types share one list")]
            pub fn evaluate(operation: usize, operands: &[u128; 3]) -> Outcome {
                let [$a, $b, $c] = [0, 1, 2].map(|i| T::with_bits(operands[i]));
                // A count of bits that is sometimes too large.
                let $n = operands[2] as u32 % (10 * size_of::<T>() as u32);
                let mut place = 0;
                $(
                    if operation == place {
                        return Bits::bits($operation);
                    }
                    place += 1;
                )*
                [0; 2]
            }
        }
    };
}

macro_rules! number {
    ($kind:ident, |$a:ident, $b:ident, $c:ident, $n:ident| $($operation:expr,)*) => {
        operations! { $kind, |$a, $b, $c, $n|
            $a == $b, $a != $b, $a < $b, $a <= $b, $a > $b, $a >= $b, $a.partial_cmp(&$b),
            if $a < $b { $c } else { $a }, ($b <= $c).then(|| $a.clamp($b, $c)), $a.midpoint($b),
            $a as u8, $a as u16, $a as u32, $a as u64, $a as usize,
            $a as i8, $a as i16, $a as i32, $a as i64, $a as isize,
            T::from_be_bytes($a.to_le_bytes()), $a.to_le_bytes()[$n as usize % size_of::<T>()],
            $($operation,)*
        }
    };
}

macro_rules! integer {
    ($kind:ident, |$a:ident, $b:ident, $c:ident, $n:ident| $($operation:expr,)*) => {
        impl Operand for $kind {
            fn with_bits(bits: u128) -> Self {
                bits as Self
            }
        }

        number! { $kind, |$a, $b, $c, $n|
            $a as u128, $a as i128, $a as i64 as f32, $a as i64 as f64, $a as u64 as f32, $a as u64 as f64,
            !$a, $a & $b, $a | $b, $a ^ $b, $a & $b | !$a & $c, $a.cmp(&$b), $a.min($b), $a.max($b),
            $a.wrapping_add($b), $a.checked_add($b), $a.overflowing_add($b), $a.saturating_add($b),
            $a.wrapping_sub($b), $a.checked_sub($b), $a.overflowing_sub($b), $a.saturating_sub($b),
            $a.wrapping_mul($b), $a.checked_mul($b), $a.overflowing_mul($b), $a.saturating_mul($b),
            $a.wrapping_neg(), $a.checked_neg(), $a.overflowing_neg(), $a.abs_diff($b),
            $a.checked_div($b), $a.checked_rem($b), $a.checked_div_euclid($b), $a.checked_rem_euclid($b),
            ($b != 0).then(|| ($a.wrapping_div($b), $a.wrapping_rem($b))),
            ($b != 0).then(|| $a.saturating_div($b)),
            $a / 7, $a % 10, $a / 16, $a.rem_euclid(8), $a.wrapping_mul($b).wrapping_add($c),
            $a.wrapping_pow($n), $a.overflowing_pow($n), $a.saturating_pow($n),
            $a.wrapping_shl($n), $a.checked_shl($n), $a.overflowing_shl($n), $a.unbounded_shl($n),
            $a.wrapping_shr($n), $a.checked_shr($n), $a.overflowing_shr($n), $a.unbounded_shr($n),
            $a << 3, $a >> 5, $a >> 2 & 15, $a << 2 >> 4, $a << 3 | $b >> (T::BITS - 3) & 7,
            $a.rotate_left($n), $a.rotate_right($n), $a.rotate_left(5), $a.swap_bytes(), $a.reverse_bits(),
            $a.count_ones(), $a.count_zeros(), $a.leading_zeros(), $a.leading_ones(),
            $a.trailing_zeros(), $a.trailing_ones(),
            $a.checked_ilog2(), $a.checked_ilog10(), $a.checked_ilog($b),
            u8::try_from($a as i128).ok(), i32::try_from($a as i128).ok(), char::from_u32($a as u32),
            // Narrow results that are used again, where the GPU's wider registers could show.
            $a.wrapping_neg() as i64 as f32, $a.wrapping_neg() < $b, $a.wrapping_neg() >> 1, $a.wrapping_neg().max($b),
            $a.wrapping_add($b) as i64 as f32, $a.wrapping_sub($b).min($c), $a.wrapping_mul($b) >> 3,
            ($a as i64).wrapping_mul($b as i64), ($a as i32).wrapping_mul($b as i32).wrapping_add($c as i32),
            $($operation,)*
        }
    };
}

macro_rules! unsigned {
    ($($kind:ident),*) => {$(
        integer! { $kind, |a, b, c, n|
            a.isqrt(), a.is_power_of_two(), a.checked_next_power_of_two(), a.is_multiple_of(b),
            a.checked_next_multiple_of(b), (b != 0).then(|| a.div_ceil(b)),
            a.carrying_add(b, n & 1 == 1), a.borrowing_sub(b, n & 1 == 1), a.carrying_mul(b, c),
            a.overflowing_add_signed(b.cast_signed()), a.saturating_add_signed(b.cast_signed()),
            a.overflowing_sub_signed(b.cast_signed()), a.checked_signed_diff(b),
        }
    )*};
}

macro_rules! signed {
    ($($kind:ident),*) => {$(
        integer! { $kind, |a, b, c, n|
            a.checked_isqrt(), a.signum(), a.is_negative(), a.is_positive(), a.saturating_neg(),
            a.wrapping_abs(), a.checked_abs(), a.overflowing_abs(), a.saturating_abs(), a.unsigned_abs(),
            a.wrapping_abs() as i64 as f32, a.wrapping_abs() < b, a.wrapping_abs() >> 1, a.wrapping_abs().min(b),
            a.overflowing_add_unsigned(b.cast_unsigned()), a.saturating_add_unsigned(b.cast_unsigned()),
            a.overflowing_sub_unsigned(b.cast_unsigned()), a.saturating_sub_unsigned(b.cast_unsigned()),
        }
    )*};
}

macro_rules! float {
    ($($kind:ident),*) => {$(
        impl Operand for $kind {
            fn with_bits(bits: u128) -> Self {
                Self::from_bits(bits as _)
            }
        }

        number! { $kind, |a, b, c, n|
            a as f32, a as f64, a + b, a - b, a * b, a / b, -a, a.abs(), a.recip(), a.signum(), a.copysign(b),
            // None of these may be fused or rearranged.
            a * b + c, c - a * b, a * b - c * c, a + b + c, a * b * c, a / 3.0, a / 4.0, a + 0.0,
            1.0 / math::sqrt(a), (a as f64 * b as f64 + c as f64) as f32,
            // Rust lets these give either zero for a pair of zeros.
            a.min(b) + 0.0, a.max(b) + 0.0, a.max(b).min(c) + 0.0, a.max(0.0).min(1.0) + 0.0,
            a.clamp(0.0, 1.0), if a < b { a } else { b }, if a > b { a } else { b },
            a.total_cmp(&b), a.classify() as u8, a.is_nan(), a.is_finite(), a.is_infinite(),
            a.is_normal(), a.is_subnormal(), a.is_sign_negative(), a.is_sign_positive(),
            a.next_up(), a.next_down(), a.to_degrees(), a.to_radians(),
            // These keep a NaN's bits.
            a.to_bits(), (-a).to_bits(), a.abs().to_bits(), a.copysign(b).to_bits(),
            a as i32 as T, a as u64 as T, (!(a + b).is_nan()).then(|| (a + b).to_bits() as u16),
            math::rem(a, b), math::sqrt(a), math::mul_add(a, b, c), math::floor(a), math::ceil(a),
            math::round_ties_even(a),
        }
    )*};
}

unsigned!(u8, u16, u32, u64, u128);
signed!(i8, i16, i32, i64, i128);
float!(f32, f64);

macro_rules! types {
    ($($number:literal $kind:ident),*) => {
        /// Every type of number but `usize` and `isize`, which compile as those of 64 bits do.
        pub const TYPES: &[Type] = &[$(Type {
            name: stringify!($kind),
            bits: 8 * size_of::<$kind>() as u32,
            operations: $kind::OPERATIONS,
        }),*];

        /// One operation of one of [`TYPES`].
        #[inline(always)]
        pub fn evaluate(kind: u32, operation: usize, operands: &[u128; 3]) -> Outcome {
            match kind {
                $($number => $kind::evaluate(operation, operands),)*
                _ => [0; 2],
            }
        }
    };
}

types!(0 u8, 1 u16, 2 u128, 3 i8, 4 i16, 5 i128, 6 u32, 7 i32, 8 f32, 9 u64, 10 i64, 11 f64);
