//! A bus's device and its memory. Freeing waits for the whole device, so memory is kept and used again.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::Device;
use crate::error::Result;
use crate::memory::Memory;
use crate::os::{Process, lock};

/// Every allocation's alignment, and the least size.
pub const ALIGNMENT: usize = 256;
/// Allocations up to this size are cut from slabs, which last as long as the bus.
const SMALL: usize = 64 << 10;
const SLAB: usize = 512 << 10;
/// Larger ones are given back to the driver when more than this is waiting, apart from the newest.
const CACHE: usize = 256 << 20;

/// One allocation. It does not free itself.
#[derive(Clone, Copy)]
pub struct Region {
    pub memory: Memory,
    pub address: u64,
    bytes: usize,
}

/// The size that a request is rounded up to: a power of two, or for a large one an eighth of one.
fn class(bytes: usize) -> usize {
    if bytes <= SMALL {
        bytes.next_power_of_two().max(ALIGNMENT)
    } else {
        bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
    }
}

pub struct Heap {
    device: ManuallyDrop<Box<dyn Device>>,
    state: Mutex<State>,
    is_leaked: AtomicBool,
    pub process: Process,
}

#[derive(Default)]
struct State {
    /// Everything that the driver has given, by address.
    owned: HashMap<u64, Region>,
    /// What is left of the newest slab of each memory.
    slabs: HashMap<Memory, Region>,
    /// Free regions, by memory and size, the newest last.
    free: HashMap<(Memory, usize), Vec<u64>>,
    /// The bytes of the large ones among them.
    cached: usize,
}

impl State {
    fn reuse(&mut self, memory: Memory, bytes: usize) -> Option<Region> {
        let address = self.free.get_mut(&(memory, bytes))?.pop()?;
        self.cached -= if bytes > SMALL { bytes } else { 0 };
        Some(Region { memory, address, bytes })
    }

    fn obtain(&mut self, device: &dyn Device, memory: Memory, bytes: usize) -> Result<Region> {
        let mut from_driver = |bytes| {
            let region = Region { memory, address: device.allocate(memory, bytes)?, bytes };
            self.owned.insert(region.address, region);
            Ok(region)
        };
        if bytes > SMALL {
            return from_driver(bytes);
        }
        let slab = match self.slabs.get(&memory) {
            Some(&slab) if slab.bytes >= bytes => slab,
            _ => from_driver(SLAB)?,
        };
        self.slabs.insert(
            memory,
            Region { address: slab.address + bytes as u64, bytes: slab.bytes - bytes, ..slab },
        );
        Ok(Region { bytes, ..slab })
    }

    /// Takes free large regions, other than the one at `keep`, until at most `limit` bytes are left.
    fn evict(&mut self, limit: usize, keep: Option<Region>) -> Vec<Region> {
        let (mut evicted, limit) = (Vec::new(), limit + keep.map_or(0, |region| region.bytes));
        for (&(memory, bytes), addresses) in
            self.free.iter_mut().filter(|((_, bytes), _)| *bytes > SMALL)
        {
            addresses.retain(|&address| {
                let stays =
                    self.cached <= limit || keep.is_some_and(|region| region.address == address);
                if !stays {
                    self.cached -= bytes;
                    evicted.push(Region { memory, address, bytes });
                }
                stays
            });
        }
        self.free.retain(|_, addresses| !addresses.is_empty());
        evicted
    }
}

impl Heap {
    pub fn new(device: Box<dyn Device>) -> Self {
        Self {
            device: ManuallyDrop::new(device),
            state: Mutex::default(),
            is_leaked: AtomicBool::new(false),
            process: Process::current(),
        }
    }

    #[inline]
    pub fn device(&self) -> &dyn Device {
        &**self.device
    }

    /// A free region of at least `bytes`, with any contents.
    pub fn reuse(&self, memory: Memory, bytes: usize) -> Option<Region> {
        lock(&self.state).reuse(memory, class(bytes))
    }

    /// A new region of at least `bytes`, with any contents.
    pub fn grow(&self, memory: Memory, bytes: usize) -> Result<Region> {
        lock(&self.state).obtain(self.device(), memory, class(bytes))
    }

    /// Takes back a region that nothing uses.
    pub fn release(&self, Region { memory, address, bytes }: Region) {
        let mut state = lock(&self.state);
        state.free.entry((memory, bytes)).or_default().push(address);
        state.cached += if bytes > SMALL { bytes } else { 0 };
    }

    /// Takes out what the cache should shed, now that `newest` has been dropped.
    pub fn take_excess(&self, newest: Region) -> Vec<Region> {
        if newest.bytes <= SMALL {
            return Vec::new();
        }
        let mut state = lock(&self.state);
        if state.cached > CACHE + newest.bytes {
            state.evict(CACHE / 2, Some(newest))
        } else {
            Vec::new()
        }
    }

    /// Takes out every free region that can go back to the driver.
    pub fn take_all(&self) -> Vec<Region> {
        lock(&self.state).evict(0, None)
    }

    /// Gives a region back to the driver, which may wait for every kernel.
    ///
    /// # Safety
    ///
    /// It must come from [`take_excess`](Self::take_excess) or [`take_all`](Self::take_all).
    pub unsafe fn free(&self, Region { memory, address, bytes }: Region) {
        // Before the free, after which the driver may give the address out again.
        lock(&self.state).owned.remove(&address);
        // SAFETY: the region was free, so no buffer or command has it.
        unsafe { self.device.free(memory, address, bytes) };
    }

    /// Zeroed device memory that lasts as long as the heap.
    pub fn permanent_on_device(&self, bytes: usize) -> Result<u64> {
        let Region { address, bytes, .. } = self.grow(Memory::Device, bytes)?;
        // SAFETY: the region is new.
        unsafe { self.device.zero(address, bytes) }.map(|()| address)
    }

    /// `len` zeroed values in pinned memory.
    ///
    /// # Safety
    ///
    /// `T` must be made of atomic words, so that zeros are valid and the device may write them.
    pub unsafe fn permanent<T>(&self, len: usize) -> Result<Permanent<[T]>> {
        let start = self.grow(Memory::Pinned, len * size_of::<T>())?.address as *mut T;
        // SAFETY: the region is new.
        unsafe { start.write_bytes(0, len) };
        let start = NonNull::new(start).expect("allocations are not null");
        Ok(Permanent(NonNull::slice_from_raw_parts(start, len)))
    }

    /// # Safety
    ///
    /// `address` must be device memory with room for a `T` that no kernel is using.
    pub unsafe fn write_to_device<T>(&self, address: u64, value: &T) -> Result<()> {
        match size_of::<T>() {
            0 => Ok(()),
            // SAFETY: promised by the caller.
            bytes => unsafe { self.device.copy(address, ptr::from_ref(value) as u64, bytes) },
        }
    }

    /// Keeps the memory and the module for good, for a kernel that may never end.
    pub fn leak(&self) {
        self.is_leaked.store(true, Relaxed);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        if *self.is_leaked.get_mut() || !self.process.is_current() {
            return;
        }
        self.device.stop();
        // SAFETY: no kernel is running, no buffer is left, and nothing is used after this.
        unsafe {
            for (_, Region { memory, address, bytes }) in lock(&self.state).owned.drain() {
                self.device.free(memory, address, bytes);
            }
            ManuallyDrop::drop(&mut self.device);
        }
    }
}

/// Shared words in pinned memory that lasts as long as the [`Heap`] that gave it.
pub struct Permanent<T: ?Sized>(NonNull<T>);

// SAFETY: it acts as a `&T`.
unsafe impl<T: ?Sized + Sync> Send for Permanent<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Permanent<T> {}

impl<T: ?Sized> Deref for Permanent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: only the bus's own state holds these, which is not used once the heap is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Permanent<[T]> {
    /// The first value, of at least one.
    pub fn into_first(self) -> Permanent<T> {
        Permanent(NonNull::from(&self[0]))
    }
}

impl<T: ?Sized> Permanent<T> {
    pub fn address(&self) -> u64 {
        self.0.cast::<u8>().as_ptr() as u64
    }
}

#[cfg(test)]
mod tests {
    use sentinel_ops::Ops;

    use super::*;
    use crate::{Backend, Bus, Config};

    /// Both backends ask their device for the same memory.
    #[test]
    fn an_open_bus_pins_under_two_mib() -> Result<()> {
        let bus = Bus::<Ops>::open_with(Config { backend: Backend::Cpu, ..Config::default() })?;
        let heap = lock(&bus.kernel().heap.state);
        let pinned = heap.owned.values().filter(|region| region.memory == Memory::Pinned);
        let bytes: usize = pinned.map(|region| region.bytes).sum();
        assert!((1..2 << 20).contains(&bytes), "{bytes} bytes are pinned");
        Ok(())
    }
}
