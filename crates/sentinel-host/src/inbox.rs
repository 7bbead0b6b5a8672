//! Memory like a ring's, for timing a bare kernel beside the bus.
#![allow(unsafe_code)]

use std::sync::Arc;

use sentinel_kernel::Table;
use sentinel_kernel::wire::Slot;

use crate::backend::Mapped;
use crate::config::Config;
use crate::error::Result;
use crate::memory::Memory;
use crate::os::direct_store::{self, Line};
use crate::queue::Queue;
use crate::residency::ResidentKernel;
use crate::state::allocate_slots;

/// Zeroed lines of 64 bytes that the host writes and a kernel polls. They last as long as their bus.
pub struct Inbox {
    start: Mapped,
    lines: usize,
    memory: Memory,
    _kernel: Arc<ResidentKernel>,
}

impl Inbox {
    /// That many lines, in the kind of memory where `queue` has its ring.
    pub fn new<T: Table>(queue: &Queue<T>, lines: u16) -> Result<Self> {
        let (kernel, memory) = (Arc::clone(queue.kernel()), queue.ring().memory);
        kernel.alive()?;
        let config = Config { ring: Some(memory), ..kernel.config.clone() };
        let (start, _) = allocate_slots(&kernel.heap, &config, lines.into())?;
        Ok(Self { start, lines: lines.into(), memory, _kernel: kernel })
    }

    /// The first line's address on the device.
    pub fn address(&self) -> u64 {
        self.start.device
    }

    /// Writes a line's four units as the bus would a packet's.
    ///
    /// # Panics
    ///
    /// If there is no such line.
    #[inline]
    pub fn write(&mut self, index: usize, units: [[u32; 4]; 4]) {
        assert!(index < self.lines);
        // SAFETY: the slot is one of those allocated, and only a CPU with direct stores gets device memory.
        unsafe {
            let slot = (self.start.host as *mut Slot).add(index);
            match self.memory {
                Memory::Device => direct_store::write(slot.cast(), &Line(units)),
                Memory::Pinned => {
                    (*slot).units.iter().zip(units).for_each(|(unit, words)| unit.store(words))
                }
            }
        }
    }
}
