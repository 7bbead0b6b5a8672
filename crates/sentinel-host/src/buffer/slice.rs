//! Borrowed runs of a buffer: where handles come from, and where the host reads and writes.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::{ptr, slice};

use bytemuck::Pod;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::{AtomicNumber, Atomics, In, InOut, InOwn, MAX_LEN};

use super::allocation::Allocation;
use super::transfer::{Direction, Transfer};
use crate::error::{Error, Result};
use crate::memory::Memory;

/// Marks a buffer that is known to be pinned, so that the host can borrow its elements.
pub enum Pinned {}

/// Marks a buffer that may be in either memory.
pub enum Anywhere {}

/// A shared borrow of part of a [`Buffer`](super::Buffer).
///
/// The host's access to any part waits for the commands that use the whole buffer.
pub struct Slice<'a, T, M = Anywhere> {
    allocation: &'a Allocation,
    address: u64,
    len: usize,
    elements: PhantomData<(&'a [T], M)>,
}

/// An exclusive borrow of part of a [`Buffer`](super::Buffer). Its methods use it up: keep it with
/// [`reborrow`](Self::reborrow).
pub struct SliceMut<'a, T, M = Anywhere>(Slice<'a, T, M>);

impl<T, M> Clone for Slice<'_, T, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, M> Copy for Slice<'_, T, M> {}

impl<'a, T: Pod, M> Slice<'a, T, M> {
    /// All of an allocation that holds `T`s.
    #[inline(always)]
    pub(super) fn whole(allocation: &'a Allocation, len: usize) -> Self {
        Self { allocation, address: allocation.address, len, elements: PhantomData }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element on the device. For pinned memory, on the host too.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// A part of this.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    #[inline(always)]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        // Indexing as many units checks the range as a slice would.
        let len = [(); usize::MAX][..self.len][bounds].len();
        let start = match bounds.0 {
            Bound::Included(start) => start,
            Bound::Excluded(start) => start + 1,
            Bound::Unbounded => 0,
        };
        Self { address: self.address + (start * size_of::<T>()) as u64, len, ..self }
    }

    /// Parts of `size` elements each, the last perhaps shorter.
    ///
    /// # Panics
    ///
    /// If `size` is 0.
    #[track_caller]
    #[inline]
    pub fn chunks(self, size: usize) -> impl ExactSizeIterator<Item = Self> {
        assert!(size > 0, "a chunk needs at least one element");
        (0..self.len.div_ceil(size)).map(move |chunk| {
            let start = chunk * size;
            Self {
                address: self.address + (start * size_of::<T>()) as u64,
                len: size.min(self.len - start),
                ..self
            }
        })
    }

    /// The same bytes as elements of another type, if their size and alignment allow.
    pub fn cast<U: Pod>(self) -> Result<Slice<'a, U, M>> {
        let len = (self.len * size_of::<T>()).checked_div(size_of::<U>()).filter(|&len| {
            len * size_of::<U>() == self.len * size_of::<T>()
                && len <= MAX_LEN
                && self.address.is_multiple_of(align_of::<U>() as u64)
        });
        let name = std::any::type_name::<U>();
        let len = len.ok_or_else(|| {
            Error::Invalid(format!(
                "the slice is not a whole, aligned number of `{name}`, up to {MAX_LEN}"
            ))
        })?;
        Ok(Slice { allocation: self.allocation, address: self.address, len, elements: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn extent(self) -> Extent {
        Extent {
            address: self.address,
            len: self.len as u32,
            tracker: ptr::from_ref(self.allocation.tracker()).cast(),
        }
    }

    /// A handle through which a command reads the elements.
    #[inline(always)]
    pub fn read(self) -> In<'a, T> {
        // SAFETY: the borrow keeps out writes until the command is submitted, and the tracker after.
        unsafe { In::from_extent(self.extent()) }
    }

    /// A handle through which each lane of a command reads its own elements.
    #[inline(always)]
    pub fn read_own(self) -> InOwn<'a, T> {
        // SAFETY: as in `read`.
        unsafe { InOwn::from_extent(self.extent()) }
    }

    /// Copies the elements out, once the commands that write the buffer have finished.
    pub fn copy_to(self, output: &mut [T]) -> Result<()> {
        self.expect_len(output.len())?;
        // SAFETY: `output` has room, and any bytes are a valid `T`.
        unsafe { self.download(output.as_mut_ptr()) }
    }

    /// The elements, once the commands that write the buffer have finished.
    pub fn to_vec(self) -> Result<Vec<T>> {
        let mut output = Vec::with_capacity(self.len);
        // SAFETY: the copy fills `len` elements of the capacity.
        unsafe {
            self.download(output.as_mut_ptr())?;
            output.set_len(self.len);
        }
        Ok(output)
    }

    fn expect_len(self, len: usize) -> Result<()> {
        if len == self.len {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "cannot copy between {len} elements and {}: slice the longer",
                self.len
            )))
        }
    }

    /// # Safety
    ///
    /// `output` must have room for the elements.
    unsafe fn download(self, output: *mut T) -> Result<()> {
        self.allocation.wait(false)?;
        // SAFETY: no command is writing the elements, and the borrow keeps new ones from doing so.
        unsafe { self.transfer(Direction::ToHost, output as u64, self.address) }
    }

    /// Copies this many elements, to or from these.
    ///
    /// # Safety
    ///
    /// Both ends must be valid for that, with no conflicting use.
    unsafe fn transfer(self, direction: Direction, to: u64, from: u64) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe {
            match (self.len * size_of::<T>(), self.allocation.memory()) {
                (0, _) => {}
                (bytes, Memory::Pinned) => {
                    ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes)
                }
                (bytes, Memory::Device) => {
                    Transfer { direction, to, from, bytes }.run(&self.allocation.pool)?
                }
            }
        }
        Ok(())
    }
}

impl<'a, T: Pod> Slice<'a, T, Pinned> {
    /// The elements in place, once the commands that write the buffer have finished.
    #[inline]
    pub fn as_slice(self) -> Result<&'a [T]> {
        self.allocation.wait(false)?;
        // SAFETY: the memory is the host's, no command is writing it, and the borrow keeps new ones
        // from doing so.
        Ok(unsafe { slice::from_raw_parts(self.address as *const T, self.len) })
    }
}

impl<'a, T: Pod, M> SliceMut<'a, T, M> {
    /// All of an allocation that holds `T`s.
    #[inline(always)]
    pub(super) fn whole(allocation: &'a mut Allocation, len: usize) -> Self {
        Self(Slice::whole(allocation, len))
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// Borrows this for a while.
    #[inline(always)]
    pub fn reborrow(&mut self) -> SliceMut<'_, T, M> {
        SliceMut(self.0)
    }

    /// Borrows this for reading.
    #[inline(always)]
    pub fn shared(&self) -> Slice<'_, T, M> {
        self.0
    }

    /// As [`Slice::slice`].
    #[track_caller]
    #[inline(always)]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Panics
    ///
    /// If `middle` is out of bounds.
    #[track_caller]
    #[inline]
    pub fn split_at(self, middle: usize) -> (Self, Self) {
        (Self(self.0.slice(..middle)), Self(self.0.slice(middle..)))
    }

    /// As [`Slice::chunks`]. The parts are disjoint, so the commands of a wave can have one each.
    #[track_caller]
    #[inline]
    pub fn chunks(self, size: usize) -> impl ExactSizeIterator<Item = Self> {
        self.0.chunks(size).map(Self)
    }

    /// As [`Slice::cast`].
    pub fn cast<U: Pod>(self) -> Result<SliceMut<'a, U, M>> {
        self.0.cast().map(SliceMut)
    }

    /// A handle through which a command reads and writes the elements.
    #[inline(always)]
    pub fn write(self) -> InOut<'a, T> {
        // SAFETY: the borrow keeps out other uses until the command is submitted, and the tracker after.
        unsafe { InOut::from_extent(self.0.extent()) }
    }

    /// A handle through which commands update the elements atomically.
    #[inline(always)]
    pub fn atomics(self) -> Atomics<'a, T>
    where
        T: AtomicNumber,
    {
        // SAFETY: as in `write`. Its copies allow only atomic access.
        unsafe { Atomics::from_extent(self.0.extent()) }
    }

    /// Overwrites the elements, once the commands that use the buffer have finished.
    pub fn copy_from(self, input: &[T]) -> Result<()> {
        self.0.expect_len(input.len())?;
        self.0.allocation.wait_to_write(self.len() * size_of::<T>())?;
        // SAFETY: no command is using the elements, and the borrow is exclusive.
        unsafe { self.0.transfer(Direction::ToDevice, self.0.address, input.as_ptr() as u64) }
    }

    /// Zeroes the elements, once the commands that use the buffer have finished.
    pub fn zero(self) -> Result<()> {
        let (Slice { allocation, address, .. }, bytes) = (self.0, self.len() * size_of::<T>());
        allocation.wait_to_write(bytes)?;
        // SAFETY: no command is using the elements, and the borrow is exclusive.
        unsafe {
            match allocation.memory() {
                Memory::Pinned => (address as *mut u8).write_bytes(0, bytes),
                Memory::Device => allocation
                    .kernel()
                    .with_an_sm_free(|| allocation.kernel().device().zero(address, bytes))?,
            }
        }
        Ok(())
    }
}

impl<'a, T: Pod> SliceMut<'a, T, Pinned> {
    /// The elements in place, once the commands that use the buffer have finished.
    #[inline]
    pub fn as_mut_slice(self) -> Result<&'a mut [T]> {
        self.0.allocation.wait_to_write(self.len() * size_of::<T>())?;
        // SAFETY: the memory is the host's, no command is using it, and the borrow is exclusive.
        Ok(unsafe { slice::from_raw_parts_mut(self.0.address as *mut T, self.0.len) })
    }
}
