//! The host's side of the memory that every launch is given.
#![allow(unsafe_code)]

use std::mem::offset_of;
use std::time::Duration;

use sentinel_kernel::wire::{
    BlockState, Context, Link, MAX_QUEUES, Part, QueueEntry, Settings, Signals,
};

use crate::backend::Backend;
use crate::config::Config;
use crate::error::Result;
use crate::heap::{Heap, Permanent};

/// Each method must be given the heap that it was made in.
pub struct LaunchContext {
    pub address: u64,
    pub signals: Permanent<Signals>,
    /// The device address of the table's state.
    state: u64,
}

impl LaunchContext {
    pub fn new<State>(heap: &Heap, config: &Config, state: &State) -> Result<Self> {
        const {
            assert!(
                align_of::<State>() <= 256,
                "a table's state may be aligned to at most 256 bytes"
            )
        };
        let Config { blocks, scratch_bytes, residency, backoff, backend, .. } = *config;
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        // A GPU starts all its blocks within microseconds if it has room. Threads take longer to wake.
        let patience = Duration::from_micros(if backend == Backend::Cpu { 500 } else { 30 });
        // SAFETY: `Signals` is made of atomic words, each link is to permanent, zeroed memory of the
        // size that `Settings` states, and no kernel is running yet.
        unsafe {
            let context = Self {
                signals: heap.permanent(1)?.into_first(),
                state: heap.permanent_on_device(size_of::<State>())?,
                address: heap.permanent_on_device(size_of::<Context>())?,
            };
            let settings = Settings {
                signals: Link::new(context.signals.address()),
                block_states: Link::new(
                    heap.permanent_on_device(blocks as usize * size_of::<BlockState>())?,
                ),
                parts: Link::new(
                    heap.permanent_on_device(blocks as usize * size_of::<[Part; MAX_QUEUES]>())?,
                ),
                state: Link::new(context.state),
                blocks: blocks.into(),
                scratch_bytes: scratch_bytes as u64,
                lifetime_ns: nanoseconds(residency.renewal().saturating_mul(2)),
                idle_ns: nanoseconds(residency.idle()),
                patience_ns: nanoseconds(patience),
                backoff_first_ns: backoff.map_or(0, |backoff| nanoseconds(backoff.first)),
                backoff_last_ns: backoff.map_or(0, |backoff| nanoseconds(backoff.last)),
            };
            heap.write_to_device(
                context.address + offset_of!(Context, settings) as u64,
                &settings,
            )?;
            context.write_state(heap, state)?;
            Ok(context)
        }
    }

    /// # Safety
    ///
    /// `State` must be the table's, and no kernel may be running.
    pub unsafe fn write_state<State>(&self, heap: &Heap, state: &State) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { heap.write_to_device(self.state, state) }
    }

    /// # Safety
    ///
    /// `index` must be that of a queue which no launch has been told of.
    pub unsafe fn write_queue(&self, heap: &Heap, index: usize, entry: &QueueEntry) -> Result<()> {
        let offset = offset_of!(Context, queues) + index * size_of::<QueueEntry>();
        // SAFETY: promised by the caller.
        unsafe { heap.write_to_device(self.address + offset as u64, entry) }
    }
}
