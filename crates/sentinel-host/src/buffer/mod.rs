//! Typed memory that commands and the host take turns with.

mod allocation;
mod divide;
mod host_writes;
mod pool;
mod slice;
mod tracker;
mod transfer;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use sentinel_kernel::{AtomicNumber, Atomics, In, InOut, InOwn, MAX_LEN};

use allocation::Allocation;
pub(crate) use pool::Pool;
pub use slice::{Anywhere, Pinned, Slice, SliceMut};
pub(crate) use tracker::Origin;
use tracker::Tracker;

use crate::backend::DeviceInfo;
use crate::error::{Error, Result};
use crate::heap::ALIGNMENT;
use crate::memory::Memory;

/// Up to [`MAX_LEN`] elements, aligned to 256 bytes, that belong to one bus.
///
/// A buffer remembers its last use on each queue. The host's reads and writes wait for that, up to
/// [`Config::timeout`](crate::Config::timeout), and fail if a command up to there has failed. It can
/// be dropped at any time: its memory is used again only once its commands have finished.
pub struct Buffer<T, M = Anywhere> {
    allocation: Allocation,
    len: usize,
    elements: PhantomData<(T, M)>,
}

impl<T: Pod, M> Buffer<T, M> {
    /// A buffer that holds whatever its memory held, which the caller overwrites.
    pub(crate) fn unfilled(pool: &Arc<Pool>, memory: Memory, len: usize) -> Result<Self> {
        const {
            assert!(
                align_of::<T>() <= ALIGNMENT,
                "a buffer's elements may be aligned to at most 256 bytes"
            )
        };
        let bytes =
            len.checked_mul(size_of::<T>()).filter(|&bytes| len <= MAX_LEN && bytes < 1 << 48);
        let bytes = bytes.ok_or_else(|| {
            Error::Invalid(format!(
                "a buffer of {len} elements is too long: use wider elements, or several buffers"
            ))
        })?;
        Ok(Self::of(Allocation::new(pool, memory, bytes)?, len))
    }

    fn of(allocation: Allocation, len: usize) -> Self {
        Self { allocation, len, elements: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn tracker(&self) -> &Tracker {
        self.allocation.tracker()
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

    /// Where the buffer lives.
    pub fn memory(&self) -> Memory {
        self.allocation.memory()
    }

    /// The address of the first element on the device. For pinned memory, on the host too.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.allocation.address
    }

    /// Borrows part of the buffer.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    #[inline(always)]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Slice<'_, T, M> {
        Slice::whole(&self.allocation, self.len).slice(range)
    }

    /// Borrows part of the buffer exclusively.
    ///
    /// # Panics
    ///
    /// If the range is out of bounds.
    #[track_caller]
    #[inline(always)]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> SliceMut<'_, T, M> {
        SliceMut::whole(&mut self.allocation, self.len).slice(range)
    }

    /// As [`SliceMut::chunks`].
    #[track_caller]
    #[inline]
    pub fn chunks_mut(&mut self, size: usize) -> impl ExactSizeIterator<Item = SliceMut<'_, T, M>> {
        self.slice_mut(..).chunks(size)
    }

    /// As [`Slice::read`].
    #[inline(always)]
    pub fn read(&self) -> In<'_, T> {
        self.slice(..).read()
    }

    /// As [`Slice::read_own`].
    #[inline(always)]
    pub fn read_own(&self) -> InOwn<'_, T> {
        self.slice(..).read_own()
    }

    /// As [`SliceMut::write`].
    #[inline(always)]
    pub fn write(&mut self) -> InOut<'_, T> {
        self.slice_mut(..).write()
    }

    /// As [`SliceMut::atomics`].
    #[inline(always)]
    pub fn atomics(&mut self) -> Atomics<'_, T>
    where
        T: AtomicNumber,
    {
        self.slice_mut(..).atomics()
    }

    /// As [`Slice::to_vec`].
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.slice(..).to_vec()
    }

    /// As [`Slice::copy_to`].
    pub fn copy_to(&self, output: &mut [T]) -> Result<()> {
        self.slice(..).copy_to(output)
    }

    /// As [`SliceMut::copy_from`].
    pub fn copy_from(&mut self, input: &[T]) -> Result<()> {
        self.slice_mut(..).copy_from(input)
    }

    /// Whether every command that uses the buffer has finished, well or badly.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.allocation.tracker().is_idle(&self.allocation.kernel().queues)
    }

    /// Without waiting: nothing while a command uses the buffer, and then whether its contents are
    /// good. They are not if its last write came at or after a failure, even an acknowledged one.
    pub fn outcome(&self) -> Option<Result<()>> {
        let (tracker, kernel) = (self.allocation.tracker(), self.allocation.kernel());
        if !tracker.is_idle(&kernel.queues) {
            return kernel.alive().err().map(Err);
        }
        if let Err(error) = kernel.heap.process.check() {
            return Some(Err(error));
        }
        Some(tracker.conflicts(false).try_for_each(|(queue, end)| {
            let queue = kernel.queues.get(queue);
            queue.outcome(end)?;
            if queue.is_spoiled(end) { Err(Error::Spoiled) } else { Ok(()) }
        }))
    }

    /// The device of the bus that it belongs to.
    pub fn device(&self) -> &DeviceInfo {
        &self.allocation.kernel().info
    }

    /// Waits for every command that uses the buffer. Fails if one up to there has failed.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.allocation.wait(true)
    }

    /// Waits as [`wait`](Self::wait) does, then cuts the buffer into buffers of `size` elements, the
    /// last perhaps shorter. They lie side by side in one allocation, but none waits for another.
    ///
    /// Fails if its [`outcome`](Self::outcome) does, which the pieces would not remember.
    pub fn into_chunks(self, size: usize) -> Result<Vec<Self>> {
        if size == 0 {
            return Err(Error::Invalid("a chunk needs at least one element".into()));
        }
        self.wait()?;
        self.outcome().transpose()?;
        let piece = |chunk: Slice<'_, T, M>| {
            Self::of(
                self.allocation.part(chunk.address(), chunk.len() * size_of::<T>()),
                chunk.len(),
            )
        };
        Ok(self.slice(..).chunks(size).map(piece).collect())
    }

    fn marked<N>(self) -> Buffer<T, N> {
        Buffer::of(self.allocation, self.len)
    }
}

impl<T: Pod> Buffer<T, Pinned> {
    /// As [`Slice::as_slice`].
    #[inline]
    pub fn as_slice(&self) -> Result<&[T]> {
        self.slice(..).as_slice()
    }

    /// As [`SliceMut::as_mut_slice`].
    #[inline]
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.slice_mut(..).as_mut_slice()
    }
}

impl<T: Pod> Buffer<T> {
    /// The buffer as one that is known to be pinned, or itself again if it is in device memory.
    pub fn into_pinned(self) -> Result<Buffer<T, Pinned>, Self> {
        if self.memory() == Memory::Pinned { Ok(self.marked()) } else { Err(self) }
    }
}

impl<T: Pod> From<Buffer<T, Pinned>> for Buffer<T> {
    fn from(buffer: Buffer<T, Pinned>) -> Self {
        buffer.marked()
    }
}

impl<T: Pod, M> fmt::Debug for Buffer<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} elements in {} memory)", self.len, self.memory())
    }
}
