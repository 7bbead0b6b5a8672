//! Loops over a lane's indices that keep four loads in flight.
//!
//! A lane waits for a load where it first uses the value, so these load four items before they use
//! one. In place of an item past the end they load the first again, which takes no branch.

use super::lanes::Lanes;
use super::scratch::Scratch;
use super::team::Team;
use super::width::{self, Together};
use crate::arch;

/// What [`Team::fold`] goes through: a slice, a [`gather`], or a pair of these of one length.
pub trait Inputs {
    /// What there is at an index.
    type Item;
    #[doc(hidden)]
    fn count(&self) -> usize;
    /// The index must be below a count that this has given.
    #[doc(hidden)]
    unsafe fn load(&self, index: usize) -> Self::Item;
}

impl<T: Copy> Inputs for &[T] {
    type Item = T;

    #[inline(always)]
    fn count(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    unsafe fn load(&self, index: usize) -> T {
        // SAFETY: promised by the caller.
        unsafe { *self.get_unchecked(index) }
    }
}

impl<A: Inputs, B: Inputs> Inputs for (A, B) {
    type Item = (A::Item, B::Item);

    #[track_caller]
    #[inline(always)]
    fn count(&self) -> usize {
        let count = self.0.count();
        assert!(count == self.1.count(), "the inputs differ in length");
        count
    }

    #[inline(always)]
    unsafe fn load(&self, index: usize) -> Self::Item {
        // SAFETY: both have given that count.
        unsafe { (self.0.load(index), self.1.load(index)) }
    }
}

/// `len` items that `load` finds. It may be asked for the first any number of times, by any lane.
#[inline(always)]
pub fn gather<T>(len: usize, load: impl Fn(usize) -> T) -> impl Inputs<Item = T> {
    struct Gather<F>(usize, F);

    impl<T, F: Fn(usize) -> T> Inputs for Gather<F> {
        type Item = T;

        #[inline(always)]
        fn count(&self) -> usize {
            self.0
        }

        #[inline(always)]
        unsafe fn load(&self, index: usize) -> T {
            self.1(index)
        }
    }

    Gather(len, load)
}

#[track_caller]
#[inline(always)]
pub(crate) fn fold<I: Inputs, A>(
    (mut next, lanes): (u32, u32),
    inputs: I,
    mut total: A,
    mut step: impl FnMut(A, usize, I::Item) -> A,
) -> A {
    let len = inputs.count();
    assert!(len <= u32::MAX as usize, "the inputs are too long");
    let mut left = (len as u32).saturating_sub(next);
    while left != 0 {
        let index =
            |ahead: u32| if left > ahead * lanes { (next + ahead * lanes) as usize } else { 0 };
        let (i, j, k, l) = (next as usize, index(1), index(2), index(3));
        // SAFETY: `left` items remain from `next` on, and there is at least one.
        let (a, b, c, d) =
            unsafe { (inputs.load(i), inputs.load(j), inputs.load(k), inputs.load(l)) };
        arch::finish_loads();
        total = step(total, i, a);
        if left > lanes {
            total = step(total, j, b);
        }
        if left > 2 * lanes {
            total = step(total, k, c);
        }
        if left > 3 * lanes {
            total = step(total, l, d);
        }
        (next, left) = (next.wrapping_add(4 * lanes), left.saturating_sub(4 * lanes));
    }
    total
}

macro_rules! loops {
    () => {
        /// Folds the items at this lane's indices, in order, into `start`. `step` gets the total so
        /// far, the index and the item. Four loads are in flight at once, where a loop would wait for each.
        ///
        /// # Panics
        ///
        /// If two inputs differ in length.
        #[track_caller]
        #[inline(always)]
        pub fn fold<I: Inputs, A>(
            &self,
            inputs: I,
            start: A,
            step: impl FnMut(A, usize, I::Item) -> A,
        ) -> A {
            fold((self.index() as u32, self.count() as u32), inputs, start, step)
        }

        /// As [`fold`](Self::fold), with no total.
        #[track_caller]
        #[inline(always)]
        pub fn for_each<I: Inputs>(&self, inputs: I, mut each: impl FnMut(usize, I::Item)) {
            self.fold(
                inputs,
                (),
                #[inline(always)]
                |(), index, item| each(index, item),
            );
        }
    };
}

impl<W: Together> Team<W> {
    loops!();
}

impl<State, S: Scratch> Lanes<width::Grid, State, S> {
    loops!();
}
