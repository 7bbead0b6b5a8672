//! The one `unsafe` door: memory that the bus did not allocate, and commands as raw words.
//!
//! The bus does not track such memory. **Wait for a ticket or a fence before you free it, or touch
//! it in any other way.** A device synchronization is not enough: it waits for the kernel to park,
//! which it may do with commands still in the ring.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use bytemuck::Pod;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::{AtomicNumber, Atomics, In, InOut, MAX_LEN, Table};

use crate::buffer::{Buffer, Origin};
use crate::completion::Ticket;
use crate::error::Result;
use crate::queue::{Queue, WhenFull};
use crate::residency::ResidentKernel;

/// The tracker of an extent that the bus does not track, for bindings that make their own.
#[doc(hidden)]
pub const UNTRACKED: *const () = Origin::FOREIGN;

#[track_caller]
#[inline(always)]
fn extent<T>(address: u64, len: usize) -> Extent {
    assert!(
        address != 0 && address.is_multiple_of(align_of::<T>() as u64),
        "the address is null or not aligned for its elements"
    );
    assert!(len <= MAX_LEN, "a handle has at most {MAX_LEN} elements");
    Extent { address, len: len as u32, tracker: Origin::FOREIGN }
}

/// A handle through which a command reads `len` elements at a device address.
///
/// # Safety
///
/// Until each command that is sent the handle has finished, the device must be able to read them,
/// and nothing may write those that a handler reads.
///
/// # Panics
///
/// If the address is null or misaligned, or `len` is above [`MAX_LEN`].
#[track_caller]
#[inline(always)]
pub unsafe fn read<'a, T: Pod>(address: u64, len: usize) -> In<'a, T> {
    // SAFETY: promised by the caller.
    unsafe { In::from_extent(extent::<T>(address, len)) }
}

/// As [`read`], but each command that is sent the handle also counts as reading `token`. So the
/// memory is free again once the token [is idle](Buffer::is_idle), whichever queues read it.
///
/// # Safety
///
/// As for [`read`].
#[track_caller]
#[inline(always)]
pub unsafe fn read_with_token<T: Pod, U: Pod, M>(
    address: u64,
    len: usize,
    token: &Buffer<U, M>,
) -> In<'_, T> {
    let tracker = ptr::from_ref(token.tracker()).cast();
    // The host may write that memory at any time.
    token.tracker().host_writes.note(false);
    // SAFETY: promised by the caller, and the handle borrows the tracker's buffer.
    unsafe { In::from_extent(Extent { tracker, ..extent::<T>(address, len) }) }
}

/// A handle through which a command reads and writes `len` elements at a device address.
///
/// # Safety
///
/// While the command runs, they must be valid, and nothing else may read or write them.
///
/// # Panics
///
/// As [`read`].
#[track_caller]
#[inline(always)]
pub unsafe fn write<'a, T: Pod>(address: u64, len: usize) -> InOut<'a, T> {
    // SAFETY: promised by the caller.
    unsafe { InOut::from_extent(extent::<T>(address, len)) }
}

/// A handle through which commands update `len` elements at a device address atomically.
///
/// # Safety
///
/// While the commands run, they must be valid, and every other access must be an atomic of this GPU.
///
/// # Panics
///
/// As [`read`].
#[track_caller]
#[inline(always)]
pub unsafe fn atomics<'a, T: AtomicNumber>(address: u64, len: usize) -> Atomics<'a, T> {
    // SAFETY: promised by the caller.
    unsafe { Atomics::from_extent(extent::<T>(address, len)) }
}

/// Host memory that the device can reach for as long as this lives.
pub struct Registration {
    kernel: Arc<ResidentKernel>,
    start: usize,
    address: u64,
}

impl Registration {
    /// The memory's address on the device, for [`read`] and [`write()`].
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // If a handler never ends, the pages stay pinned.
        let _ = self.kernel.while_parked(self.kernel.config.timeout, || {
            // SAFETY: `register` gave this start, and its caller keeps the memory until now.
            unsafe { self.kernel.device().unregister(self.start as *mut u8) }
        });
    }
}

impl<T: Table> Queue<T> {
    /// Pins host memory that was allocated elsewhere, such as a packet ring, and maps it for the device.
    ///
    /// # Safety
    ///
    /// The memory must stay mapped until the registration is dropped, and every command that uses
    /// it must have finished by then.
    pub unsafe fn register(&self, memory: NonNull<[u8]>) -> Result<Registration> {
        self.kernel().alive()?;
        let start = memory.cast::<u8>().as_ptr();
        // SAFETY: promised by the caller.
        let address = unsafe { self.kernel().device().register(start, memory.len()) }?;
        Ok(Registration { kernel: Arc::clone(self.kernel()), start: start as usize, address })
    }

    /// Sends words to the handler with this opcode, as [`submit`](Self::submit) does a command.
    ///
    /// The words are its fields in order: plain data padded to whole words, and each handle as the
    /// low and high half of its address, then its length. Missing words are 0 and spare ones are
    /// ignored. An opcode that the table lacks makes a command that fails.
    ///
    /// # Safety
    ///
    /// Each handle among the words must be as [`read`], [`write()`] or [`atomics`] asks, and a list's
    /// count must be within its room.
    #[inline(always)]
    pub unsafe fn submit_raw<const N: usize>(
        &mut self,
        opcode: u32,
        words: [u32; N],
    ) -> Result<Ticket> {
        // SAFETY: promised by the caller.
        unsafe { self.producer.send_raw(opcode, words, WhenFull::Wait) }
    }

    /// As [`submit_raw`](Self::submit_raw), but gives [`Error::Full`](crate::Error::Full) at once.
    ///
    /// # Safety
    ///
    /// As for `submit_raw`.
    #[inline(always)]
    pub unsafe fn try_submit_raw<const N: usize>(
        &mut self,
        opcode: u32,
        words: [u32; N],
    ) -> Result<Ticket> {
        // SAFETY: promised by the caller.
        unsafe { self.producer.send_raw(opcode, words, WhenFull::Refuse) }
    }
}
