//! The CPU backend: a thread for each block, and ordinary memory.
#![allow(unsafe_code)]

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Barrier};
use std::{ptr, thread};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use sentinel_kernel::Table;
use sentinel_kernel::internal::CpuBlock;
use sentinel_kernel::wire::Launch;

use super::device::{Backend, Device, DeviceInfo, Mapped, Shape};
use crate::error::{Error, Result};
use crate::memory::Memory;

/// Each lane's stack takes two mappings, of the 65,530 that Linux allows a process by default.
const MAX_BLOCKS: u32 = 8;

pub fn describe(device: u32) -> Result<DeviceInfo> {
    if device != 0 {
        return Err(Error::Invalid(format!(
            "the CPU backend has no device {device}: use device 0"
        )));
    }
    Ok(DeviceInfo {
        backend: Backend::Cpu,
        name: "the CPU backend".into(),
        max_blocks: MAX_BLOCKS,
        max_scratch_bytes: 256 << 10,
        compute_capability: None,
        driver: None,
        watchdog: false,
    })
}

pub struct Cpu {
    /// Each block's thread ends when its sender is dropped.
    blocks: Vec<(Sender<Launch>, thread::JoinHandle<()>)>,
}

impl Cpu {
    pub fn open<T: Table>(shape: Shape) -> Result<Self> {
        let between_launches = Arc::new(Barrier::new(shape.blocks as usize));
        let start = |_| {
            let mut block = CpuBlock::new(shape.lanes, shape.scratch_bytes)?;
            let ((sender, launches), between_launches) =
                (mpsc::channel(), Arc::clone(&between_launches));
            let thread = thread::Builder::new().name("sentinel-block".into()).spawn(move || {
                for launch in launches {
                    // SAFETY: promised by the caller of `launch`.
                    unsafe { block.run::<T>(launch) };
                    between_launches.wait();
                }
            })?;
            Ok((sender, thread))
        };
        match (0..shape.blocks).map(start).collect::<std::io::Result<_>>() {
            Ok(blocks) => Ok(Self { blocks }),
            Err(error) => Err(Error::System(format!(
                "cannot start the CPU backend ({error}): use fewer blocks or lanes"
            ))),
        }
    }
}

impl Device for Cpu {
    fn stop(&mut self) {
        for (sender, thread) in self.blocks.drain(..) {
            drop(sender);
            let _ = thread.join();
        }
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<u64> {
        // SAFETY: a new mapping, wherever there is room.
        let mapped = unsafe {
            mmap_anonymous(
                ptr::null_mut(),
                bytes,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )
        };
        mapped.map(|start| start as u64).map_err(|_| Error::OutOfMemory { memory, bytes })
    }

    unsafe fn free(&self, _: Memory, address: u64, bytes: usize) {
        // SAFETY: promised by the caller.
        let _ = unsafe { munmap(address as *mut _, bytes) };
    }

    fn map(&self, _: usize) -> Result<Mapped> {
        Err(Error::Unsupported("the CPU backend has no other".into()))
    }

    unsafe fn register(&self, start: *mut u8, _: usize) -> Result<u64> {
        Ok(start as u64)
    }

    unsafe fn unregister(&self, _: *mut u8) {}

    unsafe fn zero(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { ptr::write_bytes(address as *mut u8, 0, bytes) };
        Ok(())
    }

    unsafe fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        self.blocks.iter().try_for_each(|(sender, _)| sender.send(launch)).or_else(|_| self.check())
    }

    fn check(&self) -> Result<()> {
        if self.blocks.iter().any(|(_, thread)| thread.is_finished()) {
            return Err(Error::System(
                "a thread of the CPU backend has died: open a new bus".into(),
            ));
        }
        Ok(())
    }
}
