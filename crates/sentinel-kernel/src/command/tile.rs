//! One lane's part of a tile.

use core::marker::PhantomData;

use crate::scope::{self, Membership};

/// The elements that one lane owns of a tile of [`Tiles`](super::Tiles): an iterator over them, each
/// with its `[row, column]` in the whole matrix.
///
/// Counting along the tile's rows, lane `i` of `n` owns elements `i`, `i + n` and so on, but for those
/// that are past the matrix's edge.
pub struct Tile<'s, T, const HEIGHT: usize, const WIDTH: usize> {
    /// The matrix's.
    elements: *mut T,
    columns: u32,
    origin: [u32; 2],
    /// How much of the tile lies in the matrix.
    shape: [u32; 2],
    next: u32,
    lanes: u32,
    borrow: PhantomData<&'s mut [T]>,
}

impl<T, const HEIGHT: usize, const WIDTH: usize> Tile<'_, T, HEIGHT, WIDTH> {
    /// # Safety
    ///
    /// `origin` must lie in the matrix at `elements`. Of the tile there, the elements that `member`
    /// names must be the caller's alone for the tile's lifetime.
    #[inline(always)]
    pub(super) unsafe fn new(
        elements: *mut T,
        [rows, columns]: [u32; 2],
        origin: [u32; 2],
        member: Membership,
    ) -> Self {
        let shape =
            [(rows - origin[0]).min(HEIGHT as u32), (columns - origin[1]).min(WIDTH as u32)];
        let (next, lanes) = (member.lane, member.lanes);
        Self { elements, columns, origin, shape, next, lanes, borrow: PhantomData }
    }

    /// The `[row, column]` of the tile's first element in the matrix.
    #[inline(always)]
    pub fn origin(&self) -> [usize; 2] {
        [self.origin[0] as usize, self.origin[1] as usize]
    }

    /// The tile's `[rows, columns]`, which are fewer at the matrix's edges.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        [self.shape[0] as usize, self.shape[1] as usize]
    }

    /// Sets each element to `value` of its `[row, column]`.
    ///
    /// This works out four values before it stores one, so their loads are in flight at once. To do so
    /// without branches, it may also ask for the tile's first element or one at the matrix's edge.
    #[inline(always)]
    pub fn fill_with(self, value: impl Fn([usize; 2]) -> T) {
        let Self { elements, columns, origin: [top, left], shape: [height, width], .. } = self;
        let place = |index: usize| (index as u32 / WIDTH as u32, index as u32 % WIDTH as u32);
        let values = scope::gather(
            height as usize * WIDTH,
            #[inline(always)]
            |index| {
                let (row, column) = place(index);
                value([(top + row) as usize, (left + column.min(width - 1)) as usize])
            },
        );
        scope::fold(
            (self.next, self.lanes),
            values,
            (),
            #[inline(always)]
            |(), index, value| {
                let (row, column) = place(index);
                if column < width {
                    // SAFETY: the element is in the matrix and this lane's, and was not given yet.
                    unsafe {
                        *elements.add(((top + row) * columns + left + column) as usize) = value
                    };
                }
            },
        );
    }
}

impl<'s, T, const HEIGHT: usize, const WIDTH: usize> Iterator for Tile<'s, T, HEIGHT, WIDTH> {
    type Item = ([usize; 2], &'s mut T);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (row, column) = (self.next / WIDTH as u32, self.next % WIDTH as u32);
            if row >= self.shape[0] {
                return None;
            }
            self.next += self.lanes;
            if column < self.shape[1] {
                let (row, column) = (self.origin[0] + row, self.origin[1] + column);
                let index = (row * self.columns + column) as usize;
                // SAFETY: the element is in the matrix and this lane's, and is never given again.
                return Some(([row as usize, column as usize], unsafe {
                    &mut *self.elements.add(index)
                }));
            }
        }
    }
}
