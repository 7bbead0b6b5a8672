//! Handles to a buffer's rows and tiles.
#![allow(unsafe_code)]

use bytemuck::Pod;
use sentinel_kernel::{Owner, Rows, Tiles};

use super::{Buffer, SliceMut};

impl<'a, T: Pod, M> SliceMut<'a, T, M> {
    /// A handle through which a command reads and writes rows of `columns` elements.
    ///
    /// # Panics
    ///
    /// If the elements are not a whole number of such rows.
    #[track_caller]
    #[inline(always)]
    pub fn rows<O: Owner>(self, columns: usize) -> Rows<'a, T, O> {
        let (len, rows) = (self.len(), self.ragged_rows(columns));
        assert!(len.is_multiple_of(columns), "{len} elements do not make rows of {columns}");
        rows
    }

    /// As [`rows`](Self::rows), but the last row may be short.
    ///
    /// # Panics
    ///
    /// If `columns` is 0.
    #[track_caller]
    #[inline(always)]
    pub fn ragged_rows<O: Owner>(self, columns: usize) -> Rows<'a, T, O> {
        // SAFETY: the handle is new.
        unsafe { Rows::new(self.write(), columns) }
    }

    /// A handle through which a command reads and writes tiles of a matrix of `columns`. Those at its
    /// edges may be smaller.
    ///
    /// # Panics
    ///
    /// If the elements are not a whole number of rows.
    #[track_caller]
    #[inline(always)]
    pub fn tiles<O: Owner, const HEIGHT: usize, const WIDTH: usize>(
        self,
        columns: usize,
    ) -> Tiles<'a, T, O, HEIGHT, WIDTH> {
        // SAFETY: the handle is new.
        unsafe { Tiles::new(self.write(), columns) }
    }
}

impl<T: Pod, M> Buffer<T, M> {
    /// As [`SliceMut::rows`].
    #[track_caller]
    #[inline(always)]
    pub fn rows<O: Owner>(&mut self, columns: usize) -> Rows<'_, T, O> {
        self.slice_mut(..).rows(columns)
    }

    /// As [`SliceMut::ragged_rows`].
    #[track_caller]
    #[inline(always)]
    pub fn ragged_rows<O: Owner>(&mut self, columns: usize) -> Rows<'_, T, O> {
        self.slice_mut(..).ragged_rows(columns)
    }

    /// As [`SliceMut::tiles`].
    #[track_caller]
    #[inline(always)]
    pub fn tiles<O: Owner, const HEIGHT: usize, const WIDTH: usize>(
        &mut self,
        columns: usize,
    ) -> Tiles<'_, T, O, HEIGHT, WIDTH> {
        self.slice_mut(..).tiles(columns)
    }
}
