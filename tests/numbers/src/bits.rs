//! Results of any type as bits that can be compared.

use core::cmp::Ordering;

/// A number's bits, and a flag such as overflow.
pub type Outcome = [u128; 2];

/// A result of an operation.
pub trait Bits {
    /// What is compared.
    fn bits(self) -> Outcome;
}

macro_rules! widened {
    ($($kind:ty),*) => {$(
        impl Bits for $kind {
            fn bits(self) -> Outcome {
                [self as u128, 0]
            }
        }
    )*};
}

widened!(bool, char, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, Ordering);

macro_rules! floats {
    ($($kind:ty),*) => {$(
        /// Rust leaves the sign and the payload of a computed NaN open.
        impl Bits for $kind {
            fn bits(self) -> Outcome {
                if self.is_nan() { [0, 2] } else { self.to_bits().bits() }
            }
        }
    )*};
}

floats!(f32, f64);

impl<T: Bits> Bits for Option<T> {
    fn bits(self) -> Outcome {
        self.map_or([0, 3], T::bits)
    }
}

impl<A: Bits, B: Bits> Bits for (A, B) {
    fn bits(self) -> Outcome {
        [self.0.bits()[0], self.1.bits()[0]]
    }
}
