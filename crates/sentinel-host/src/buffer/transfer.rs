//! Copies between ordinary memory and device memory.
//!
//! The driver passes such a copy through pinned memory on one thread, whose `memcpy` fills about a
//! quarter of the PCIe link. So several threads share a large copy, each with pinned memory of its own.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, thread};

use super::allocation::Allocation;
use super::pool::Pool;
use crate::backend::{Backend, Device};
use crate::error::Result;
use crate::memory::Memory;

/// What a thread moves at once.
const PIECE: usize = 512 << 10;
/// A thread is worth starting for this much.
const BYTES_PER_THREAD: usize = 4 << 20;
/// The driver overlaps its `memcpy` with the transfer, so a few threads do no better.
const MIN_THREADS: usize = 4;
const MAX_THREADS: usize = 8;

#[derive(Clone, Copy)]
pub enum Direction {
    ToDevice,
    ToHost,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub direction: Direction,
    pub to: u64,
    pub from: u64,
    pub bytes: usize,
}

impl Transfer {
    /// Copies, and waits for that.
    ///
    /// # Safety
    ///
    /// Both ends must be valid for the copy, with no conflicting use.
    pub unsafe fn run(self, pool: &Arc<Pool>) -> Result<()> {
        let threads = match self.bytes / BYTES_PER_THREAD {
            wanted @ MIN_THREADS.. if pool.kernel.info.backend == Backend::Cuda => {
                let cores = thread::available_parallelism().map_or(1, usize::from);
                wanted.min(cores).min(MAX_THREADS)
            }
            _ => 1,
        };
        let staging = (threads >= MIN_THREADS)
            .then(|| Allocation::new(pool, Memory::Pinned, MAX_THREADS * PIECE));
        // SAFETY: promised by the caller.
        unsafe {
            match staging {
                Some(Ok(staging)) => self.share_out(pool.kernel.device(), staging.address, threads),
                _ => pool.kernel.device().copy(self.to, self.from, self.bytes),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and `staging` must be pinned, unused, and hold a piece for each thread.
    unsafe fn share_out(self, device: &dyn Device, staging: u64, threads: usize) -> Result<()> {
        let next = AtomicUsize::new(0);
        let work = |thread: usize| loop {
            let start = next.fetch_add(PIECE, Relaxed);
            if start >= self.bytes {
                return Ok(());
            }
            // SAFETY: promised by the caller. Each piece, and each part of `staging`, has one thread.
            unsafe { self.move_piece(device, start, staging + (thread * PIECE) as u64) }?;
        };
        thread::scope(|scope| {
            // The pieces of a thread that cannot start go to the others.
            let start =
                |thread| thread::Builder::new().spawn_scoped(scope, move || work(thread)).ok();
            let helpers: Vec<_> = (1..threads).filter_map(start).collect();
            let own = work(0);
            let outcomes =
                helpers.into_iter().map(|helper| helper.join().expect("copying does not panic"));
            outcomes.fold(own, Result::and)
        })
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and `staged` must be a piece of pinned memory that is the caller's alone.
    unsafe fn move_piece(self, device: &dyn Device, start: usize, staged: u64) -> Result<()> {
        let (to, from) = (self.to + start as u64, self.from + start as u64);
        let bytes = PIECE.min(self.bytes - start);
        // SAFETY: promised by the caller.
        unsafe {
            match self.direction {
                Direction::ToDevice => {
                    ptr::copy_nonoverlapping(from as *const u8, staged as *mut u8, bytes);
                    device.copy(to, staged, bytes)?;
                }
                Direction::ToHost => {
                    device.copy(staged, from, bytes)?;
                    ptr::copy_nonoverlapping(staged as *const u8, to as *mut u8, bytes);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use sentinel_ops::Ops;

    use super::*;
    use crate::{Bus, Config};

    #[test]
    fn threads_move_every_byte_each_way_and_no_more() -> Result<()> {
        let bus = Bus::<Ops>::open_with(Config { backend: Backend::Cpu, ..Config::default() })?;
        let bytes = 7 * PIECE + 13;
        let sent: Vec<_> = (0..=bytes).map(|i| (i % 251 + 1) as u8).collect();
        let (on_device, mut back) =
            (bus.zeroed::<u8>(Memory::Device, bytes + 1)?, vec![0xff; bytes + 1]);
        let staging = bus.zeroed::<u8>(Memory::Pinned, 3 * PIECE)?;
        for (direction, to, from) in [
            (Direction::ToDevice, on_device.address(), sent.as_ptr() as u64),
            (Direction::ToHost, back.as_mut_ptr() as u64, on_device.address()),
        ] {
            // SAFETY: each end has room, and nothing else uses it.
            unsafe {
                Transfer { direction, to, from, bytes }.share_out(
                    bus.kernel().device(),
                    staging.address(),
                    3,
                )
            }?;
        }
        assert!(back[..bytes] == sent[..bytes]);
        assert_eq!((on_device.slice(bytes..).to_vec()?[0], back[bytes]), (0, 0xff));
        Ok(())
    }
}
