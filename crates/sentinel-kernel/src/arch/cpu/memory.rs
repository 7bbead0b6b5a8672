//! The CPU's side of shared words. The host uses these too, whichever backend it talks to.

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(loom))]
use core::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
use loom::sync::atomic::{AtomicU64, fence};

use super::running::{Pause, pause};
use crate::arch::numbers::{AtomicAccess, Update};

/// Every access here is in Rust's memory model.
pub fn is_strict() -> bool {
    true
}

/// A value in a block's memory, which only that block's OS thread sees.
#[repr(transparent)]
pub struct SharedCell<T>(Cell<MaybeUninit<T>>);

impl<T: Copy> SharedCell<T> {
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: block memory starts zeroed, and the dispatcher reads only what it has set, or
        // types that any bits are valid for.
        unsafe { self.0.get().assume_init() }
    }

    #[inline]
    pub fn set(&self, value: T) {
        self.0.set(MaybeUninit::new(value));
    }
}

/// A word in a block's memory that warps use between barriers.
#[repr(transparent)]
pub struct SharedFlag(Cell<u32>);

impl SharedFlag {
    #[inline]
    pub fn get(&self) -> u32 {
        self.0.get()
    }

    #[inline]
    pub fn is_clear_if(&self, condition: bool) -> bool {
        condition && self.get() == 0
    }

    #[inline]
    pub fn set(&self, value: u32) {
        self.0.set(value);
    }

    #[inline]
    pub fn acquire(&self) -> u32 {
        self.get()
    }

    #[inline]
    pub fn raise(&self, bits: u32) -> u32 {
        self.0.replace(self.get() | bits)
    }
}

/// A word that one thread of a block writes all the time, and another watches.
#[repr(C, align(128))]
pub struct ProgressWord(SharedFlag);

impl ProgressWord {
    /// If `condition` holds, writes `value` and gives the watcher a turn.
    #[inline]
    pub fn set_if(&self, condition: bool, value: u32) {
        if condition {
            self.0.set(value);
            pause(Pause::Checkpoint);
        }
    }

    #[inline]
    pub fn get(&self) -> u32 {
        self.0.get()
    }
}

/// A word that processors share: with the whole system, or only within the device.
#[derive(Default)]
#[repr(transparent)]
pub struct Word<const SYSTEM: bool>(AtomicU64);

impl<const SYSTEM: bool> Word<SYSTEM> {
    /// Reads the word.
    #[inline]
    pub fn load(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Reads the word, and sees what its writer did before releasing it.
    #[inline]
    pub fn acquire(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Writes the word.
    #[inline]
    pub fn store(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Writes the word after everything that this thread has done or seen.
    #[inline]
    pub fn release(&self, value: u64) {
        self.0.store(value, Release);
    }
}

impl Word<true> {
    pub(crate) fn announce_if(&self, condition: bool, _release: bool, value: u64) {
        if condition {
            self.release(value);
        }
    }

    /// Raises a word that only the host writes to at least `value`.
    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Release);
    }
}

impl Word<false> {
    pub(crate) fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, AcqRel)
    }

    pub(crate) fn signal(&self, amount: u64) {
        self.0.fetch_add(amount, Release);
    }

    pub(crate) fn raise(&self, bits: u64) -> u64 {
        self.0.fetch_or(bits, Acquire)
    }

    pub(crate) fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, Relaxed);
    }

    pub(crate) fn claim(&self, value: u64) -> u64 {
        let (Ok(old) | Err(old)) = self.0.compare_exchange(0, value, Acquire, Acquire);
        old
    }

    pub(crate) fn invalidate_l1(&self) {}
}

pub fn system_fence() {
    fence(AcqRel);
}

macro_rules! atomic_access {
    ($atomic:ident: $($number:ty),* => $combine:expr) => {$(
        const _: () = {
            use bytemuck::cast;
            use core::sync::atomic::$atomic;

            fn atomic(cell: &UnsafeCell<$number>) -> &$atomic {
                // SAFETY: the two types have one size and alignment, and the cell is only ever
                // accessed through this function.
                unsafe { $atomic::from_ptr(cell.get().cast()) }
            }

            impl AtomicAccess for $number {
                unsafe fn load(cell: &UnsafeCell<Self>) -> Self {
                    cast(atomic(cell).load(Relaxed))
                }

                unsafe fn store(cell: &UnsafeCell<Self>, value: Self) {
                    atomic(cell).store(cast(value), Relaxed);
                }

                unsafe fn update(cell: &UnsafeCell<Self>, update: Update, value: Self) -> Self {
                    let combine: fn(Update, Self, Self) -> Self = $combine;
                    cast(atomic(cell).update(Relaxed, Relaxed, |old| cast(combine(update, cast(old), value))))
                }

                unsafe fn compare_and_swap(cell: &UnsafeCell<Self>, expected: Self, value: Self) -> Self {
                    let (Ok(old) | Err(old)) = atomic(cell).compare_exchange(cast(expected), cast(value), Relaxed, Relaxed);
                    cast(old)
                }
            }
        };
    )*};
    (integers $atomic:ident: $($number:ty),*) => {
        atomic_access!($atomic: $($number),* => |update, old, value| match update {
            Update::Add => old.wrapping_add(value),
            Update::Min => old.min(value),
            Update::Max => old.max(value),
            Update::And => old & value,
            Update::Or => old | value,
            Update::Xor => old ^ value,
            Update::Swap => value,
        });
    };
    (float $atomic:ident: $number:ty) => {
        atomic_access!($atomic: $number => |update, old, value| match update {
            Update::Add => old + value,
            _ => value,
        });
    };
}

atomic_access!(integers AtomicU32: u32, i32);
atomic_access!(integers AtomicU64: u64, i64);
atomic_access!(float AtomicU32: f32);
atomic_access!(float AtomicU64: f64);

/// # Safety
///
/// `from` must be aligned, and in the scratch memory of the caller's block, which is one OS thread's.
#[inline]
pub unsafe fn load_scratch<T: bytemuck::Pod>(from: *const T) -> T {
    // SAFETY: promised by the caller.
    unsafe { from.read() }
}

/// # Safety
///
/// As for [`load_scratch`].
#[inline]
pub unsafe fn store_scratch<T: bytemuck::Pod>(to: *mut T, value: T) {
    // SAFETY: promised by the caller.
    unsafe { to.write(value) }
}
