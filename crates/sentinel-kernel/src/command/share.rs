//! One lane's part of a mutable buffer.

use core::marker::PhantomData;

use bytemuck::Pod;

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
        let owned = index < self.len as usize
            && (index as u32 == self.lane || index as u32 % self.lanes == self.lane);
        // SAFETY: just checked, and `self` stays borrowed.
        owned.then(|| unsafe { &mut *self.elements.add(index) })
    }

    /// This lane's elements with their indices.
    #[inline(always)]
    pub fn iter_mut(&mut self) -> Owned<'_, T> {
        Owned(Share {
            borrow: PhantomData,
            ..*self
        })
    }

    /// Replaces each of this lane's elements with `f` of it and of the inputs at the same index.
    ///
    /// This is the fast way through a large buffer: it loads several elements before it uses one,
    /// where a loop waits for each in turn.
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
        let mut next = self.lane;
        if size_of::<T>() + N * size_of::<U>() <= 12 {
            self.update_by::<8, U, N>(&mut next, inputs, &f);
            self.update_by::<4, U, N>(&mut next, inputs, &f);
        }
        self.update_by::<2, U, N>(&mut next, inputs, &f);
        self.update_by::<1, U, N>(&mut next, inputs, &f);
    }

    /// Updates `DEPTH` elements at a time from `next` on, while that many are left.
    #[inline(always)]
    fn update_by<const DEPTH: usize, U: Pod, const N: usize>(
        &mut self,
        next: &mut u32,
        inputs: [&[U]; N],
        f: &impl Fn(T, [U; N]) -> T,
    ) {
        while *next + (DEPTH as u32 - 1) * self.lanes < self.len {
            let mut loaded = [(T::zeroed(), [U::zeroed(); N]); DEPTH];
            for (step, (old, values)) in loaded.iter_mut().enumerate() {
                let index = (*next + step as u32 * self.lanes) as usize;
                // SAFETY: the index is this lane's and below `len`, which no input is shorter than.
                unsafe {
                    *old = self.elements.add(index).read();
                    for (value, input) in values.iter_mut().zip(&inputs) {
                        *value = *input.get_unchecked(index);
                    }
                }
            }
            for &(old, values) in &loaded {
                // SAFETY: the same indices again.
                unsafe { self.elements.add(*next as usize).write(f(old, values)) };
                *next += self.lanes;
            }
        }
    }
}

impl<'s, T: Pod> IntoIterator for Share<'s, T> {
    type Item = (usize, &'s mut T);
    type IntoIter = Owned<'s, T>;

    #[inline(always)]
    fn into_iter(self) -> Owned<'s, T> {
        Owned(self)
    }
}

/// An iterator over a lane's elements and their indices.
pub struct Owned<'s, T>(Share<'s, T>);

impl<'s, T: Pod> Iterator for Owned<'s, T> {
    type Item = (usize, &'s mut T);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Share {
            elements,
            len,
            lane: index,
            lanes,
            ..
        } = self.0;
        if index >= len {
            return None;
        }
        self.0.lane += lanes;
        // SAFETY: the index is in bounds and this lane's, and is never given again.
        Some((index as usize, unsafe {
            &mut *elements.add(index as usize)
        }))
    }
}
