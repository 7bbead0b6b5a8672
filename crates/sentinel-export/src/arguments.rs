//! From the four numbers that C gives to a command's fields.
#![allow(unsafe_code)]

use sentinel_host::{Error, MAX_LEN, Pod, Queue, Table, foreign};
use sentinel_kernel::{AtomicNumber, Atomics, In, InOut};

/// The arguments of `sc_submit`, under the names that `export!` uses.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Arguments {
    pub a0: u64,
    pub a1: u64,
    pub a2: u64,
    pub a3: u64,
}

/// Why no command was submitted.
pub enum Rejection {
    /// No exported handler has the opcode.
    UnknownOpcode,
    /// A pointer and a count make no handle.
    BadBuffer,
    /// The queue refused.
    Bus(Error),
}

impl From<Error> for Rejection {
    #[inline(always)]
    fn from(error: Error) -> Self {
        Self::Bus(error)
    }
}

/// The commands that one use of `export!` lists.
pub trait Commands {
    /// Their table.
    type Table: Table;

    /// Submits the command with this opcode, without waiting for room.
    ///
    /// # Safety
    ///
    /// Each pointer among the arguments must be as [`Handle::new`] asks.
    unsafe fn submit(
        queue: &mut Queue<Self::Table>,
        opcode: u8,
        arguments: Arguments,
    ) -> Result<(), Rejection>;
}

/// The value in the low bytes of an argument.
#[inline(always)]
pub fn plain<T: Pod>(bits: u64) -> T {
    const { assert!(size_of::<T>() <= 8, "a value from C may take at most 8 bytes") };
    bytemuck::pod_read_unaligned(&bits.to_le_bytes()[..size_of::<T>()])
}

/// A buffer handle that can be made from a pointer and a count.
pub trait Handle: Sized {
    /// # Safety
    ///
    /// As for the function of [`foreign`] that makes this handle.
    unsafe fn new(address: u64, count: u64) -> Result<Self, Rejection>;
}

macro_rules! handles {
    ($($handle:ident<$bound:ident> = $make:ident),*) => {$(
        impl<T: $bound> Handle for $handle<'_, T> {
            #[inline(always)]
            unsafe fn new(address: u64, count: u64) -> Result<Self, Rejection> {
                if address == 0 || !address.is_multiple_of(align_of::<T>() as u64) || count > MAX_LEN as u64 {
                    return Err(Rejection::BadBuffer);
                }
                // SAFETY: promised by the caller.
                Ok(unsafe { foreign::$make(address, count as usize) })
            }
        }
    )*};
}

handles!(In<Pod> = read, InOut<Pod> = write, Atomics<AtomicNumber> = atomics);
