//! Typed memory that commands and the host take turns with.

mod heap;
mod slice;
mod tracker;
mod transfer;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use bytemuck::Pod;
use sentinel_kernel::{AtomicNumber, Atomics, In, InOut, Table};

pub(crate) use heap::Heap;
use heap::{ALIGNMENT, Block};
pub use slice::{Slice, SliceMut};
pub(crate) use tracker::Tracker;

use crate::shared::Shared;
use crate::{DeviceInfo, Error, MAX_LEN, Queue, Result};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    /// In the host's memory, which handlers reach over PCIe and the host in place.
    Pinned,
    /// In the GPU's memory, which the host reaches by copying.
    Device,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pinned => "pinned",
            Self::Device => "device",
        })
    }
}

/// Marks a buffer that is known to be pinned, so that the host can borrow its elements.
pub enum Pinned {}

/// Marks a buffer that may be in either memory.
pub enum Anywhere {}

/// A buffer's claim on memory, whatever its type.
struct Allocation {
    address: u64,
    bytes: usize,
    /// The block that it is part of, and its own uses. Taken only when it is dropped.
    parts: Option<(Arc<Block>, Box<Tracker>)>,
    shared: Arc<Shared>,
}

impl Allocation {
    #[inline(always)]
    fn parts(&self) -> &(Arc<Block>, Box<Tracker>) {
        self.parts.as_ref().expect("only taken on drop")
    }

    #[inline(always)]
    fn tracker(&self) -> &Tracker {
        &self.parts().1
    }

    fn memory(&self) -> Memory {
        self.parts().0.memory
    }

    #[inline]
    fn wait(&self, writes: bool) -> Result<()> {
        self.tracker().wait(&self.shared, writes)
    }

    #[inline]
    fn wait_to_write(&self) -> Result<()> {
        self.wait(true).map(|()| self.tracker().supersede(&self.shared))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((share, tracker)) = self.parts.take() {
            self.shared.heap.retire(&self.shared, share, tracker, self.bytes);
        }
    }
}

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
    fn unfilled(shared: &Arc<Shared>, memory: Memory, len: usize) -> Result<Self> {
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
        let block = shared.heap.allocate(shared, memory, bytes)?;
        Ok(Self::within(shared, Arc::new(block), block.address, len))
    }

    fn within(shared: &Arc<Shared>, block: Arc<Block>, address: u64, len: usize) -> Self {
        let parts = Some((block, Tracker::new(shared)));
        let allocation =
            Allocation { address, bytes: len * size_of::<T>(), parts, shared: Arc::clone(shared) };
        Self { allocation, len, elements: PhantomData }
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
        self.allocation.tracker().is_idle(&self.allocation.shared)
    }

    /// Without waiting: nothing while a command uses the buffer, and then whether its contents are
    /// good. They are not if its last write came at or after a failure, even an acknowledged one.
    pub fn outcome(&self) -> Option<Result<()>> {
        let (tracker, shared) = (self.allocation.tracker(), &self.allocation.shared);
        if !tracker.is_idle(shared) {
            return shared.alive().err().map(Err);
        }
        Some(tracker.conflicts(false).try_for_each(|(queue, end)| {
            let channel = shared.channel(queue);
            shared.outcome(channel, end)?;
            if channel.was_forgiven(end) { Err(Error::Spoiled) } else { Ok(()) }
        }))
    }

    /// The device of the bus that it belongs to.
    pub fn device(&self) -> &DeviceInfo {
        &self.allocation.shared.info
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
        let (shared, block) = (&self.allocation.shared, &self.allocation.parts().0);
        Ok(self
            .slice(..)
            .chunks(size)
            .map(|chunk| Self::within(shared, Arc::clone(block), chunk.address(), chunk.len()))
            .collect())
    }

    fn marked<N>(self) -> Buffer<T, N> {
        Buffer { allocation: self.allocation, len: self.len, elements: PhantomData }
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

/// Buffers belong to the bus, not to the queue that made them.
impl<Ops: Table> Queue<Ops> {
    /// A buffer of `len` zeros.
    pub fn zeroed<T: Pod>(&self, memory: Memory, len: usize) -> Result<Buffer<T>> {
        let mut buffer = Buffer::unfilled(self.shared(), memory, len)?;
        buffer.slice_mut(..).zero()?;
        Ok(buffer)
    }

    /// A pinned buffer of `len` zeros.
    pub fn pinned_zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T, Pinned>> {
        self.zeroed(Memory::Pinned, len).map(Buffer::marked)
    }

    /// A copy of `data` in device memory.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.copy_of(Memory::Device, data)
    }

    /// A copy of `data` in pinned memory.
    pub fn pinned<T: Pod>(&self, data: &[T]) -> Result<Buffer<T, Pinned>> {
        self.copy_of(Memory::Pinned, data)
    }

    fn copy_of<T: Pod, M>(&self, memory: Memory, data: &[T]) -> Result<Buffer<T, M>> {
        let mut buffer = Buffer::unfilled(self.shared(), memory, data.len())?;
        buffer.copy_from(data)?;
        Ok(buffer)
    }
}
