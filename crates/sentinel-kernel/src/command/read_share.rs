//! One lane's part of a buffer that is only read.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Index;

use super::share::owns;
use crate::arch;

/// The elements of an [`InOwn`](super::InOwn) that one lane may read: those that it would own in an
/// [`InOut`](super::InOut). Indices are the whole buffer's.
///
/// As an iterator it gives them in order.
#[derive(Clone)]
pub struct ReadShare<'s, T> {
    /// Other blocks may be writing the rest, for a later command, so there is no slice of them all.
    elements: *const T,
    /// At most `MAX_LEN`, so that stepping past it cannot overflow.
    len: u32,
    /// The iterator's next index.
    next: u32,
    /// This lane's index after the last that was asked for. In a loop over a share, the compiler sees
    /// that it is the loop's own, and drops the division that any other needs.
    likely: Cell<u32>,
    lane: u32,
    lanes: u32,
    borrow: PhantomData<&'s [T]>,
}

impl<'s, T> ReadShare<'s, T> {
    /// # Safety
    ///
    /// Of the `len` at `elements`, nothing may write those whose index is `lane` modulo `lanes`, for `'s`.
    #[inline(always)]
    pub(super) unsafe fn new(elements: *const T, len: usize, lane: usize, lanes: usize) -> Self {
        let (len, lane, lanes) = (len as u32, lane as u32, lanes as u32);
        arch::overlap_loads();
        Self {
            elements,
            len,
            next: lane,
            likely: Cell::new(lane),
            lane,
            lanes,
            borrow: PhantomData,
        }
    }

    /// The element at `index`, if it exists and is this lane's.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&'s T> {
        // SAFETY: just checked.
        self.owns(index).then(|| unsafe { self.element(index) })
    }

    #[inline(always)]
    fn owns(&self, index: usize) -> bool {
        let is_likely = index < self.len as usize && index as u32 == self.likely.get();
        is_likely || owns(index, self.len, self.lane, self.lanes)
    }

    /// # Safety
    ///
    /// This lane must own the element.
    #[inline(always)]
    unsafe fn element(&self, index: usize) -> &'s T {
        self.likely.set((index as u32).wrapping_add(self.lanes));
        // SAFETY: promised by the caller.
        unsafe { &*self.elements.add(index) }
    }
}

impl<T> Index<usize> for ReadShare<'_, T> {
    type Output = T;

    #[track_caller]
    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        // Not through `get`, whose `Option` would hide from the compiler what `likely` becomes.
        assert!(self.owns(index), "the element is another lane's, or does not exist");
        // SAFETY: just checked.
        unsafe { self.element(index) }
    }
}

impl<'s, T> Iterator for ReadShare<'s, T> {
    type Item = &'s T;

    #[inline(always)]
    fn next(&mut self) -> Option<&'s T> {
        let index = self.next;
        (index < self.len).then(|| {
            // SAFETY: the index is in bounds and this lane's.
            unsafe {
                self.next = index.unchecked_add(self.lanes);
                &*self.elements.add(index as usize)
            }
        })
    }
}
