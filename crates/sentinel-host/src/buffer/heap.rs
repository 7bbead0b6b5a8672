//! A bus's memory. Freeing waits for the whole device, so dropped buffers are kept and used again.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::Tracker;
use crate::backend::Device;
use crate::shared::{Shared, lock};
use crate::{Error, Memory, Result};

/// Every allocation's alignment, and the least size.
pub const ALIGNMENT: usize = 256;
/// Allocations up to this size are cut from slabs, which last as long as the bus.
const SMALL: usize = 64 << 10;
const SLAB: usize = 512 << 10;
/// Larger ones are given back to the driver when more than this is waiting, apart from the newest.
const CACHE: usize = 256 << 20;
/// Before it takes more from the driver, the heap waits until dropped buffers that are still in use
/// hold less than this.
const BACKLOG: usize = 1 << 30;

/// One allocation. It does not free itself.
#[derive(Clone, Copy)]
pub struct Block {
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

#[derive(Default)]
pub struct Heap(Mutex<State>);

#[derive(Default)]
struct State {
    /// Everything that the driver has given, by address.
    owned: HashMap<u64, Block>,
    /// What is left of the newest slab of each memory.
    slabs: HashMap<Memory, Block>,
    /// Free blocks, by memory and size, the newest last.
    free: HashMap<(Memory, usize), Vec<u64>>,
    /// The bytes of the large ones among them.
    cached: usize,
    /// Dropped buffers that commands may still be using, and their bytes.
    retired: VecDeque<(Arc<Block>, Box<Tracker>, usize)>,
    retired_bytes: usize,
}

impl State {
    fn reuse(&mut self, memory: Memory, bytes: usize) -> Option<Block> {
        let address = self.free.get_mut(&(memory, bytes))?.pop()?;
        self.cached -= if bytes > SMALL { bytes } else { 0 };
        Some(Block { memory, address, bytes })
    }

    fn obtain(&mut self, device: &dyn Device, memory: Memory, bytes: usize) -> Result<Block> {
        let mut from_driver = |bytes| {
            let block = Block { memory, address: device.allocate(memory, bytes)?, bytes };
            self.owned.insert(block.address, block);
            Ok(block)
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
            Block { address: slab.address + bytes as u64, bytes: slab.bytes - bytes, ..slab },
        );
        Ok(Block { bytes, ..slab })
    }

    /// Frees a share of a block that no command is using.
    fn release(&mut self, share: Arc<Block>) {
        if let Some(Block { memory, address, bytes }) = Arc::into_inner(share) {
            self.free.entry((memory, bytes)).or_default().push(address);
            self.cached += if bytes > SMALL { bytes } else { 0 };
        }
    }

    /// Releases retired buffers from the oldest on, until `patience` of them have been found busy.
    fn reclaim(&mut self, shared: &Shared, mut patience: usize) {
        while patience > 0
            && let Some((share, tracker, bytes)) = self.retired.pop_front()
        {
            if tracker.is_idle(shared) {
                self.retired_bytes -= bytes;
                self.release(share);
            } else {
                self.retired.push_back((share, tracker, bytes));
                patience -= 1;
            }
        }
    }

    /// Takes free large blocks, other than the one at `keep`, until at most `limit` bytes are left.
    fn evict(&mut self, limit: usize, keep: Option<Block>) -> Vec<Block> {
        let (mut evicted, limit) = (Vec::new(), limit + keep.map_or(0, |block| block.bytes));
        for (&(memory, bytes), addresses) in
            self.free.iter_mut().filter(|((_, bytes), _)| *bytes > SMALL)
        {
            addresses.retain(|&address| {
                let stays =
                    self.cached <= limit || keep.is_some_and(|block| block.address == address);
                if !stays {
                    self.cached -= bytes;
                    evicted.push(Block { memory, address, bytes });
                }
                stays
            });
        }
        self.free.retain(|_, addresses| !addresses.is_empty());
        evicted
    }
}

impl Heap {
    /// Zeroed memory that lasts as long as the bus.
    pub fn permanent(&self, device: &dyn Device, memory: Memory, bytes: usize) -> Result<u64> {
        let Block { address, bytes, .. } = lock(&self.0).obtain(device, memory, class(bytes))?;
        // SAFETY: the block is new.
        unsafe {
            match memory {
                Memory::Pinned => (address as *mut u8).write_bytes(0, bytes),
                Memory::Device => device.zero(address, bytes)?,
            }
        }
        Ok(address)
    }

    /// A block of at least `bytes`, with any contents, that no command is using.
    pub fn allocate(&self, shared: &Shared, memory: Memory, bytes: usize) -> Result<Block> {
        let size = class(bytes);
        let attempt = |patience: usize, may_grow: bool| {
            let mut state = lock(&self.0);
            let patience = patience.min(state.retired.len());
            state.reclaim(shared, patience);
            match state.reuse(memory, size) {
                None if may_grow || state.retired_bytes < BACKLOG => {
                    state.obtain(shared.device(), memory, size)
                }
                reused => reused.ok_or(Error::OutOfMemory { memory, bytes }),
            }
        };
        // A command that outlasts the timeout keeps its memory, and the rest may be enough.
        let wait_until_retired_below = |limit: usize| {
            let _ = shared.wait_until(shared.config.timeout, || {
                let mut state = lock(&self.0);
                state.reclaim(shared, 1);
                state.retired_bytes < limit
            });
        };
        let block = attempt(1, false)
            .or_else(|_| {
                wait_until_retired_below(BACKLOG);
                attempt(usize::MAX, true)
            })
            .or_else(|_| {
                wait_until_retired_below(1);
                self.trim(shared);
                attempt(usize::MAX, true)
            });
        block.map_err(|error| {
            if matches!(error, Error::OutOfMemory { .. }) {
                Error::OutOfMemory { memory, bytes }
            } else {
                error
            }
        })
    }

    /// Takes back a dropped buffer's share of a block, for use once its commands have finished.
    pub fn retire(&self, shared: &Shared, share: Arc<Block>, tracker: Box<Tracker>, bytes: usize) {
        let (mut state, block) = (lock(&self.0), *share);
        state.retired.push_front((share, tracker, bytes));
        state.retired_bytes += bytes;
        state.reclaim(shared, 2);
        if block.bytes > SMALL && state.cached > CACHE + block.bytes {
            let evicted = state.evict(CACHE / 2, Some(block));
            drop(state);
            self.give_back(shared, evicted);
        }
    }

    /// Gives every free large block back to the driver.
    pub fn trim(&self, shared: &Shared) {
        let mut state = lock(&self.0);
        let retired = state.retired.len();
        state.reclaim(shared, retired);
        let evicted = state.evict(0, None);
        drop(state);
        self.give_back(shared, evicted);
    }

    fn give_back(&self, shared: &Shared, mut blocks: Vec<Block>) {
        if blocks.is_empty() {
            return;
        }
        shared.try_while_parked(|| {
            for Block { memory, address, bytes } in blocks.drain(..) {
                // Before the free, after which the driver may give the address out again.
                lock(&self.0).owned.remove(&address);
                // SAFETY: the block was free, so no buffer or command has it.
                unsafe { shared.device().free(memory, address, bytes) };
            }
        });
        let mut state = lock(&self.0);
        blocks.into_iter().for_each(|block| state.release(Arc::new(block)));
    }

    /// # Safety
    ///
    /// Nothing may use any of the heap's memory again.
    pub unsafe fn free_all(&self, device: &dyn Device) {
        for (_, Block { memory, address, bytes }) in lock(&self.0).owned.drain() {
            // SAFETY: promised by the caller.
            unsafe { device.free(memory, address, bytes) };
        }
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
        let heap = lock(&bus.shared().heap.0);
        let pinned = heap.owned.values().filter(|block| block.memory == Memory::Pinned);
        let bytes: usize = pinned.map(|block| block.bytes).sum();
        assert!((1..2 << 20).contains(&bytes), "{bytes} bytes are pinned");
        Ok(())
    }
}
