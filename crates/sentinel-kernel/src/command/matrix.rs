//! A two-dimensional view of an input.

use core::ops::Index;

use bytemuck::Pod;

use super::In;
use crate::Scope;

/// Elements in rows of equal length, one row after another. Index it with `[row, column]`.
#[derive(Debug)]
pub struct Matrix<'s, T> {
    /// Exactly `rows * columns` of them. All three numbers fit 32 bits, which take a GPU half the
    /// instructions.
    elements: &'s [T],
    rows: usize,
    columns: usize,
}

impl<T> Clone for Matrix<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Matrix<'_, T> {}

impl<'a, T: Pod> In<'a, T> {
    /// The elements as a [`Matrix::new`].
    #[track_caller]
    #[inline(always)]
    pub fn matrix<'s>(self, lanes: &'s impl Scope, shape: [usize; 2]) -> Matrix<'s, T>
    where
        'a: 's,
    {
        Matrix::new(self.view(lanes), shape)
    }
}

impl<'s, T> Matrix<'s, T> {
    /// A matrix of `[rows, columns]`.
    ///
    /// # Panics
    ///
    /// If there are more or fewer elements.
    #[track_caller]
    #[inline(always)]
    pub fn new(elements: &'s [T], [rows, columns]: [usize; 2]) -> Self {
        assert!(elements.len() >> 32 == 0, "the matrix is too large");
        let fits = (rows | columns) >> 32 == 0 && rows * columns == elements.len();
        assert!(fits, "the matrix has more or fewer elements than its rows and columns");
        Self { elements, rows, columns }
    }

    /// `[rows, columns]`.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// One row.
    ///
    /// # Panics
    ///
    /// If there is no such row.
    #[track_caller]
    #[inline(always)]
    pub fn row(&self, row: usize) -> &'s [T] {
        assert!(row < self.rows, "the matrix has no such row");
        // SAFETY: the row is one of those that `new` counted.
        unsafe { self.elements.get_unchecked(self.offset(row, 0)..).get_unchecked(..self.columns) }
    }

    #[inline(always)]
    fn offset(&self, row: usize, column: usize) -> usize {
        (row as u32 * self.columns as u32 + column as u32) as usize
    }

    /// An element, if there is one at `[row, column]`.
    #[inline(always)]
    pub fn get(&self, [row, column]: [usize; 2]) -> Option<&'s T> {
        // SAFETY: as in `row`.
        ((row < self.rows) & (column < self.columns))
            .then(|| unsafe { self.elements.get_unchecked(self.offset(row, column)) })
    }

    /// The element at `offset` from `[row, column]`, or the nearest one if that is past an edge.
    ///
    /// # Panics
    ///
    /// If the matrix is empty.
    #[track_caller]
    #[inline(always)]
    pub fn clamped(&self, [row, column]: [usize; 2], offset: [i32; 2]) -> &'s T {
        assert!(self.rows != 0 && self.columns != 0, "the matrix is empty");
        let clamp = |at: usize, by: i32, side: usize| {
            let (at, distance) = (at.min(u32::MAX as usize) as u32, by.unsigned_abs());
            let at = if by < 0 { at.saturating_sub(distance) } else { at.saturating_add(distance) };
            at.min(side as u32 - 1) as usize
        };
        let (row, column) =
            (clamp(row, offset[0], self.rows), clamp(column, offset[1], self.columns));
        // SAFETY: as in `row`.
        unsafe { self.elements.get_unchecked(self.offset(row, column)) }
    }
}

impl<T> Index<[usize; 2]> for Matrix<'_, T> {
    type Output = T;

    #[track_caller]
    #[inline(always)]
    fn index(&self, at: [usize; 2]) -> &T {
        match self.get(at) {
            Some(element) => element,
            None => panic!("the matrix has no such element"),
        }
    }
}
