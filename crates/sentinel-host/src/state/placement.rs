//! Choosing the memory of a ring.

use std::fmt;

use sentinel_kernel::wire::Slot;

use crate::backend::{Backend, Mapped};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::memory::Memory;

/// Where a queue's ring lies.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RingPlacement {
    /// The memory.
    pub memory: Memory,
    /// Why it is there.
    pub reason: String,
}

impl fmt::Display for RingPlacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} memory, since {}", self.memory, self.reason)
    }
}

/// Zeroed slots that last as long as the heap, where the settings and the machine allow.
#[allow(unsafe_code)]
pub fn allocate_slots(
    heap: &Heap,
    config: &Config,
    slots: usize,
) -> Result<(Mapped, RingPlacement)> {
    let placement = |memory, reason: &str| RingPlacement {
        memory,
        reason: if config.ring == Some(memory) { "the settings say so" } else { reason }.into(),
    };
    let mut obstacle = String::new();
    if config.ring != Some(Memory::Pinned) {
        match heap.device().map(slots * size_of::<Slot>()) {
            Ok(mapped) => {
                return Ok((
                    mapped,
                    placement(Memory::Device, "the CPU can write it, through Vulkan and MOVDIR64B"),
                ));
            }
            Err(error) if config.ring.is_some() && config.backend == Backend::Cuda => {
                return Err(Error::Unsupported(format!(
                    "the ring cannot be in device memory, since {error}: leave `Config::ring` at its default"
                )));
            }
            Err(error) => obstacle = error.to_string(),
        }
    }
    // SAFETY: a slot is made of atomic words.
    let address = unsafe { heap.permanent::<Slot>(slots) }?.address();
    Ok((Mapped { host: address, device: address }, placement(Memory::Pinned, &obstacle)))
}
