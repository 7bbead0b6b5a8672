//! Elements that are narrower or wider than a lane's numbers.
#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};
use core::slice;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::arch;

/// A float that is stored as it is, and computed with as an `f32`: [`f16`](struct@f16), [`bf16`] or `f32`.
///
/// These conversions take a GPU one instruction, or four to narrow to `bf16`, and give the same bits
/// on the CPU backend. The `half` crate's own, and its operators, are software.
pub trait Widen: Pod {
    /// The same number. An `f16` NaN loses its sign and payload.
    fn widen(self) -> f32;

    /// The nearest number, with ties going to the even one. A NaN loses its sign and payload, unless
    /// it stays an `f32`.
    fn narrow(value: f32) -> Self;

    /// Element `index` of those that fill `words`. Loaded as words, they need no unpacking.
    #[doc(hidden)]
    #[inline(always)]
    fn widen_from(words: &[u32], index: usize) -> f32 {
        bytemuck::cast_slice::<u32, Self>(words)[index].widen()
    }
}

impl Widen for f32 {
    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Widen for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        arch::widen_f16(self)
    }

    #[inline(always)]
    fn widen_from(words: &[u32], index: usize) -> f32 {
        arch::widen_f16_pair(words[index / 2])[index % 2]
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        arch::narrow_to_f16(value)
    }
}

impl Widen for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn widen_from(words: &[u32], index: usize) -> f32 {
        let pair = words[index / 2];
        f32::from_bits([pair << 16, pair & 0xffff_0000][index % 2])
    }

    /// The instruction for this is newer than the oldest GPUs that the PTX serves.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits = value.to_bits();
        let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16;
        Self::from_bits(if value.is_nan() { 0x7fff } else { rounded as u16 })
    }
}

/// `N` neighbouring elements that move 16 bytes at a time. They must fill a multiple of 16 bytes.
///
/// Get them by casting a buffer on the host, or with [`slice`](Self::slice) in a handler.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(16))]
pub struct Wide<T, const N: usize>(pub [T; N]);

impl<T: Pod, const N: usize> Wide<T, N>
where
    Self: Pod,
{
    /// The same elements `N` at a time, if they start at a multiple of 16 bytes and none is left over.
    #[inline(always)]
    pub fn slice(elements: &[T]) -> Option<&[Self]> {
        let fits = elements.as_ptr().cast::<Self>().is_aligned() & elements.len().is_multiple_of(N);
        // SAFETY: as just checked, and a `Wide` that is `Pod` is just its elements. bytemuck's own
        // check takes a GPU several branches.
        fits.then(|| unsafe { slice::from_raw_parts(elements.as_ptr().cast(), elements.len() / N) })
    }
}

impl<T: Widen, const N: usize> Wide<T, N>
where
    Self: Pod,
{
    /// Each element as an `f32`.
    #[inline(always)]
    pub fn widen(self) -> [f32; N] {
        // SAFETY: it is `Pod`, so it has no padding, and it is aligned.
        let words =
            unsafe { slice::from_raw_parts((&raw const self).cast(), size_of::<Self>() / 4) };
        let mut values = [0.0; N];
        values.iter_mut().enumerate().for_each(|(i, value)| *value = T::widen_from(words, i));
        values
    }
}

impl<T, const N: usize> Deref for Wide<T, N> {
    type Target = [T; N];

    #[inline(always)]
    fn deref(&self) -> &[T; N] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Wide<T, N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T; N] {
        &mut self.0
    }
}

// SAFETY: zeroed elements are valid.
unsafe impl<T: Zeroable, const N: usize> Zeroable for Wide<T, N> {}

macro_rules! without_padding {
    ($($lens:tt of $($element:ty),*;)*) => {$($(without_padding!($element, $lens);)*)*};
    ($element:ty, [$($len:literal),*]) => {$(
        const _: () = assert!(size_of::<Wide<$element, $len>>() == size_of::<[$element; $len]>());
        // SAFETY: the elements are `Pod`, and fill it, as just checked.
        unsafe impl Pod for Wide<$element, $len> {}
    )*};
}

without_padding! {
    [16, 32] of u8, i8;
    [8, 16, 32] of u16, i16, f16, bf16;
    [4, 8, 16] of u32, i32, f32;
    [2, 4, 8] of u64, i64, f64;
}
