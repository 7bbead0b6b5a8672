//! One lane's part of a buffer that is only read.

use core::ops::Index;

/// The elements of an [`InOwn`](super::InOwn) that one lane may read: those that it would own in an
/// [`InOut`](super::InOut). Indices are the whole buffer's.
///
/// As an iterator it gives them in order, so it can be zipped with a [`Share`](super::Share).
#[derive(Clone)]
pub struct ReadShare<'s, T> {
    /// Other blocks may be writing the rest, for a later command, so there is no slice of them all.
    elements: *const T,
    /// At most `MAX_LEN`, so that stepping past it cannot overflow.
    len: u32,
    next: u32,
    lane: u32,
    lanes: u32,
    borrow: core::marker::PhantomData<&'s [T]>,
}

impl<'s, T> ReadShare<'s, T> {
    /// # Safety
    ///
    /// Of the `len` at `elements`, nothing may write those whose index is `lane` modulo `lanes`, for `'s`.
    #[inline(always)]
    pub(super) unsafe fn new(elements: *const T, len: usize, lane: usize, lanes: usize) -> Self {
        let (len, lane, lanes) = (len as u32, lane as u32, lanes as u32);
        Self { elements, len, next: lane, lane, lanes, borrow: core::marker::PhantomData }
    }

    /// The element at `index`, if it exists and is this lane's.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&'s T> {
        let owned = index < self.len as usize
            && (index as u32 == self.lane || index as u32 % self.lanes == self.lane);
        // SAFETY: just checked.
        owned.then(|| unsafe { &*self.elements.add(index) })
    }
}

impl<T> Index<usize> for ReadShare<'_, T> {
    type Output = T;

    #[track_caller]
    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the element is another lane's, or does not exist")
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
