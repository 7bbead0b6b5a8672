//! One lane's part of a mutable buffer.

use core::marker::PhantomData;
use core::mem::transmute_copy;

use bytemuck::Pod;

use crate::arch;

/// The elements of an [`InOut`](super::InOut) that one lane owns. Indices are the whole buffer's.
///
/// Neighbouring lanes own neighbouring elements, so their accesses coalesce.
pub struct Share<'s, T> {
    elements: *mut T,
    /// At most `MAX_LEN`, so that stepping past it cannot overflow.
    len: u32,
    lane: u32,
    lanes: u32,
    borrow: PhantomData<&'s mut [T]>,
}

impl<T: Pod> Share<'_, T> {
    /// # Safety
    ///
    /// Of the `len` at `elements`, those whose index is `lane` modulo `lanes` must be the caller's
    /// alone for the share's lifetime.
    #[inline(always)]
    pub(super) unsafe fn new(elements: *mut T, len: usize, lane: usize, lanes: usize) -> Self {
        Self {
            elements,
            len: len as u32,
            lane: lane as u32,
            lanes: lanes as u32,
            borrow: PhantomData,
        }
    }

    /// The element at `index`, if it exists and is this lane's.
    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        let owned = owns(index, self.len, self.lane, self.lanes);
        // SAFETY: just checked, and `self` stays borrowed.
        owned.then(|| unsafe { &mut *self.elements.add(index) })
    }

    /// This lane's elements with their indices.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> Owned<'_, T> {
        Share { borrow: PhantomData, ..*self }.into_iter()
    }

    /// Replaces each of this lane's elements with `f` of it and of the inputs at the same index.
    ///
    /// It loads several elements before it uses one, whatever `f` does. A plain loop does that only
    /// if its body is simple.
    ///
    /// # Panics
    ///
    /// If an input is shorter than the buffer.
    #[track_caller]
    #[inline(always)]
    pub fn update<U: Pod, const N: usize>(
        &mut self,
        inputs: [&[U]; N],
        f: impl Fn(T, [U; N]) -> T,
    ) {
        assert!(
            inputs.iter().all(|input| input.len() >= self.len as usize),
            "an input is shorter than the output"
        );
        let Self { elements, len, lane: mut next, lanes, .. } = *self;
        let load = |index: u32| {
            let mut values = [U::zeroed(); N];
            // SAFETY: below, each index is this lane's and less than `len`, which no input is.
            unsafe {
                for (value, input) in values.iter_mut().zip(&inputs) {
                    *value = read(input.as_ptr().add(index as usize));
                }
                (read(elements.add(index as usize)), values)
            }
        };
        // Each loaded element has a name, since an array of wide ones would go to local memory.
        macro_rules! while_there_are {
            ($($loaded:ident $step:literal)+) => {
                while next + (const { [$($step),+].len() as u32 - 1 }) * lanes < len {
                    $(let $loaded = load(next + $step * lanes);)+
                    $(
                        // SAFETY: the same indices again.
                        unsafe { write(elements.add(next as usize), f($loaded.0, $loaded.1)) };
                        next += lanes;
                    )+
                }
            };
        }
        let bytes = size_of::<T>() + N * size_of::<U>();
        // Each loop that is skipped costs a small buffer a branch, so one skips both long ones.
        if bytes <= 32 && next + 3 * lanes < len {
            if bytes <= 12 {
                while_there_are!(a 0 b 1 c 2 d 3 e 4 g 5 h 6 i 7);
            }
            while_there_are!(a 0 b 1 c 2 d 3);
        }
        while_there_are!(a 0 b 1);
        while_there_are!(a 0);
    }
}

/// Whether `index` is below `len`, and is `lane` modulo `lanes`.
///
/// A multiple of `lanes` times 2⁶⁴ / `lanes`, rounded up, wraps to a number below 2³², and no other
/// 32-bit number does. That needs no division in a loop, whose loads can then overlap.
#[inline(always)]
pub(super) fn owns(index: usize, len: u32, lane: u32, lanes: u32) -> bool {
    let reciprocal = (u64::MAX / u64::from(lanes.max(1))).wrapping_add(1);
    let shifted = (index as u64).wrapping_add((lanes - lane).into());
    (index < len as usize) & (shifted.wrapping_mul(reciprocal) < 1 << 32)
}

/// Whether a `T` can move as one 16-byte integer. As a struct it would be copied through local memory.
const fn is_wide<T>() -> bool {
    size_of::<T>() == 16 && align_of::<T>() == 16
}

/// # Safety
///
/// As for [`core::ptr::read`].
#[inline(always)]
unsafe fn read<T: Pod>(from: *const T) -> T {
    // SAFETY: promised by the caller, and a wide `T` has the layout of a `u128`.
    unsafe {
        if is_wide::<T>() { transmute_copy(&from.cast::<u128>().read()) } else { from.read() }
    }
}

/// # Safety
///
/// As for [`core::ptr::write`].
#[inline(always)]
unsafe fn write<T: Pod>(to: *mut T, value: T) {
    // SAFETY: as in `read`.
    unsafe {
        if is_wide::<T>() {
            to.cast::<u128>().write(transmute_copy(&value))
        } else {
            to.write(value)
        }
    }
}

impl<'s, T: Pod> IntoIterator for Share<'s, T> {
    type Item = (usize, &'s mut T);
    type IntoIter = Owned<'s, T>;

    #[inline(always)]
    fn into_iter(self) -> Owned<'s, T> {
        arch::overlap_loads();
        Owned(self)
    }
}

/// An iterator over a lane's elements and their indices.
pub struct Owned<'s, T>(Share<'s, T>);

impl<'s, T: Pod> Iterator for Owned<'s, T> {
    type Item = (usize, &'s mut T);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Share { elements, len, lane: index, lanes, .. } = self.0;
        if index >= len {
            return None;
        }
        self.0.lane += lanes;
        // SAFETY: the index is in bounds and this lane's, and is never given again.
        Some((index as usize, unsafe { &mut *elements.add(index as usize) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::MAX_LEN;

    #[test]
    fn each_index_has_one_owner() {
        let len = MAX_LEN as u32;
        for lanes in [1, 2, 32, 96, 256, 864, 3 * 864, 131 * 864, 4095 * 864] {
            let multiples = [0, lanes, len / 2 / lanes * lanes, len / lanes * lanes, len];
            for index in multiples.into_iter().flat_map(|near| near.saturating_sub(70)..near + 70) {
                for lane in [0, 1 % lanes, 33 % lanes, lanes - 1, index % lanes] {
                    let expected = index < len && index % lanes == lane;
                    assert_eq!(
                        owns(index as usize, len, lane, lanes),
                        expected,
                        "{index} of {lanes}"
                    );
                }
            }
        }
        assert!(!owns(usize::MAX, len, 0, 1));
    }
}
