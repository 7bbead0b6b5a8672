//! The dispatcher on the CPU backend.
#![allow(unsafe_code)]

use std::io;

use super::roles;
use crate::arch::{Mishap, ThreadBlock};
use crate::block::{BLOCK_BYTES, lane_sync};
use crate::table::Table;
use crate::wire::{Launch, SERVICE_THREADS};

/// One block of a bus.
pub struct CpuBlock(ThreadBlock);

impl CpuBlock {
    /// Makes a block with `lanes` lanes.
    pub fn new(lanes: u32, scratch_bytes: usize) -> io::Result<Self> {
        ThreadBlock::new(SERVICE_THREADS + lanes, BLOCK_BYTES + scratch_bytes).map(Self)
    }

    /// Runs this block's part of a launch, on the calling thread.
    ///
    /// # Safety
    ///
    /// The launch's context must be for table `T` and this block's scratch size, and its rings
    /// must hold only commands whose buffers are live and free of conflicting uses.
    pub unsafe fn run<T: Table>(&mut self, launch: Launch) {
        // SAFETY: promised by the caller.
        let kernel = move || unsafe { roles::run::<T>(launch) };
        self.0.run(kernel, |mishap| match mishap {
            Mishap::Panic(place, message) => lane_sync::panicked(place, message),
            Mishap::OutOfStack => lane_sync::panicked(None, "it ran out of stack".into()),
        });
    }
}
