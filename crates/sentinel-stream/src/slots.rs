//! Places for images, lent out one owner at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Deref, RangeBounds};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use sentinel_host::{Buffer, Error, Memory, Queue, Result, SliceMut, Table};
use sentinel_kernel::InOut;
use sentinel_pixels::Pixels;

/// A fixed number of slots that lie side by side in one allocation. Clones share them.
#[derive(Clone, Debug)]
pub struct SlotPool(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    region: Region,
    image_bytes: usize,
    count: usize,
    slots: Mutex<Slots>,
    /// The length of [`Slots::free`], to read without the lock.
    free: AtomicUsize,
}

#[derive(Debug)]
struct Slots {
    free: BTreeMap<usize, Buffer<Pixels>>,
    /// For each slot, how often it has been given back.
    generations: Box<[u64]>,
}

/// The memory of a [`SlotPool`], to register with a network card or another library. It is valid
/// while the pool or one of its leases lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its address on the GPU, and for pinned memory on the host too.
    pub address: u64,
    /// Its length.
    pub bytes: usize,
    /// Where it lives.
    pub memory: Memory,
    /// The GPU's number, or `None` on the CPU backend, where all memory is the host's.
    pub gpu: Option<u32>,
}

/// Names one lending of one slot. Unlike a [`Lease`] it can be copied, and gives no access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotId {
    index: usize,
    generation: u64,
}

impl SlotPool {
    /// The most slots in a pool.
    pub const MAX_SLOTS: usize = 1 << 20;

    /// Allocates `count` slots of `image_bytes` each, for use with `queue`'s bus.
    pub fn new<T: Table>(
        queue: &Queue<T>,
        memory: Memory,
        count: usize,
        image_bytes: usize,
    ) -> Result<Self> {
        Self::in_reserve(queue, memory, count, image_bytes, None)
    }

    /// The same, in memory that is already allocated, if that is enough.
    pub(crate) fn in_reserve<T: Table>(
        queue: &Queue<T>,
        memory: Memory,
        count: usize,
        image_bytes: usize,
        reserve: Option<Buffer<Pixels>>,
    ) -> Result<Self> {
        if !(1..=Self::MAX_SLOTS).contains(&count) || image_bytes == 0 {
            return Err(Error::Invalid(format!(
                "cannot make {count} slots of {image_bytes} bytes: use from 1 to {} slots that are not empty",
                Self::MAX_SLOTS
            )));
        }
        let len = image_bytes.div_ceil(size_of::<Pixels>());
        let total = len.saturating_mul(count);
        // The reserve is cut up whole, which for tiny slots would take long.
        let reserve = reserve.filter(|all| (total..=total.saturating_mul(2)).contains(&all.len()));
        let all = reserve.map_or_else(|| queue.zeroed(memory, total), Ok)?;
        let gpu = queue.config().gpu();
        let region =
            Region { address: all.address(), bytes: total * size_of::<Pixels>(), memory, gpu };
        let slots = Slots {
            free: all.into_chunks(len)?.into_iter().take(count).enumerate().collect(),
            generations: vec![0; count].into(),
        };
        Ok(Self(Arc::new(Shared {
            region,
            image_bytes,
            count,
            slots: Mutex::new(slots),
            free: count.into(),
        })))
    }

    /// The memory of all the slots.
    pub fn region(&self) -> Region {
        self.0.region
    }

    /// The number of slots.
    pub fn count(&self) -> usize {
        self.0.count
    }

    /// The slots that are not lent.
    #[inline]
    pub fn free(&self) -> usize {
        self.0.free.load(Ordering::Relaxed)
    }

    /// The size of an image.
    pub fn image_bytes(&self) -> usize {
        self.0.image_bytes
    }

    /// The distance from one slot to the next: an image, rounded up to 16 bytes.
    pub fn stride(&self) -> usize {
        self.image_bytes().next_multiple_of(size_of::<Pixels>())
    }

    /// Lends slot `preferred % count`, or else the next free one after it. Images that ask by their
    /// sequence number thus lie side by side.
    pub fn take(&self, preferred: u64) -> Option<Lease> {
        let (slots, start) = (self.slots(), (preferred % self.count() as u64) as usize);
        let (&index, _) = slots.free.range(start..).next().or(slots.free.first_key_value())?;
        self.lend(slots, index)
    }

    /// Lends slot `index`, if it is free.
    pub fn take_at(&self, index: usize) -> Option<Lease> {
        self.lend(self.slots(), index)
    }

    /// Whether the lease that `id` came from is still out.
    pub fn is_current(&self, id: SlotId) -> bool {
        self.slots().generations.get(id.index) == Some(&id.generation)
    }

    /// Whether `lease` came from this pool.
    pub fn owns(&self, lease: &Lease) -> bool {
        Arc::ptr_eq(&self.0, &lease.pool.0)
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.0.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lend(&self, mut slots: MutexGuard<'_, Slots>, index: usize) -> Option<Lease> {
        let buffer = slots.free.remove(&index)?;
        self.0.free.store(slots.free.len(), Ordering::Relaxed);
        let id = SlotId { index, generation: slots.generations[index] };
        Some(Lease { pool: self.clone(), id, buffer: Some(buffer) })
    }

    fn give_back(&self, id: SlotId, buffer: Buffer<Pixels>) {
        let mut slots = self.slots();
        assert_eq!(slots.generations[id.index], id.generation, "a slot was given back twice");
        slots.generations[id.index] += 1;
        slots.free.insert(id.index, buffer);
        self.0.free.store(slots.free.len(), Ordering::Relaxed);
    }
}

/// The sole claim on one slot. It can move to any thread, and dropping it frees the slot.
///
/// It reads as the slot's [`Buffer`]. Commands that use it need not have finished when it is
/// dropped: whatever writes the slot next waits for them.
#[derive(Debug)]
pub struct Lease {
    pool: SlotPool,
    id: SlotId,
    /// Taken only on drop.
    buffer: Option<Buffer<Pixels>>,
}

impl Lease {
    /// Names this lending of the slot, for [`SlotPool::is_current`].
    pub fn id(&self) -> SlotId {
        self.id
    }

    /// The slot's place in its pool.
    pub fn index(&self) -> usize {
        self.id.index
    }

    /// How often the slot had been lent before.
    pub fn generation(&self) -> u64 {
        self.id.generation
    }

    /// The size of the image, without the slot's padding.
    pub fn len_bytes(&self) -> usize {
        self.pool.image_bytes()
    }

    /// Borrows part of the slot exclusively. There is no `&mut Buffer`, through which another
    /// buffer could be put in the slot's place.
    pub fn slice_mut(
        &mut self,
        range: impl RangeBounds<usize>,
    ) -> SliceMut<'_, Pixels, sentinel_host::Anywhere> {
        self.buffer.as_mut().expect("only taken on drop").slice_mut(range)
    }

    /// A handle through which a command reads and writes the slot.
    pub fn write(&mut self) -> InOut<'_, Pixels> {
        self.slice_mut(..).write()
    }

    /// The pixels of a `u16` image, as [`pixels_as`](Self::pixels_as) gives them.
    pub fn pixels(&self) -> Result<Cow<'_, [u16]>> {
        self.pixels_as()
    }

    /// The image as values of `P`, once the commands that use it have finished: in place if the slot
    /// is pinned, and otherwise a copy. With `u8` these are the bytes of any image.
    pub fn pixels_as<P: Pod>(&self) -> Result<Cow<'_, [P]>> {
        let pixels = self.slice(..).cast::<P>()?.slice(..self.len_bytes() / size_of::<P>());
        if self.memory() == Memory::Device {
            return pixels.to_vec().map(Cow::Owned);
        }
        self.wait()?;
        // SAFETY: pinned memory has the same address on the host. No command is using it, and one
        // that writes it needs the lease borrowed exclusively.
        #[allow(unsafe_code)]
        Ok(Cow::Borrowed(unsafe {
            std::slice::from_raw_parts(pixels.address() as *const P, pixels.len())
        }))
    }
}

impl Deref for Lease {
    type Target = Buffer<Pixels>;

    #[inline]
    fn deref(&self) -> &Buffer<Pixels> {
        self.buffer.as_ref().expect("only taken on drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(buffer) = self.buffer.take() {
            self.pool.give_back(self.id, buffer);
        }
    }
}
