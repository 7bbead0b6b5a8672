//! The CPU's side of shared words. The host uses these too, whichever backend it talks to.

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(loom))]
use core::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
use loom::sync::atomic::{AtomicU64, fence};

use super::scheduler::{Pause, pause};
use crate::arch::{AtomicAccess, Update};

/// The shared memory that the GPU half skips before a block's own.
pub const SHARED_OFFSET: usize = 16;

/// A value in a block's memory, which only that block's OS thread sees.
#[repr(transparent)]
pub struct Local<T>(Cell<MaybeUninit<T>>);

impl<T: Copy> Local<T> {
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
pub struct Flag(Cell<u32>);

impl Flag {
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
pub struct Beacon(Flag);

impl Beacon {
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

    /// Nothing to do: every load of a [`Unit`] is an acquire here.
    pub(crate) fn refresh(&self) {}
}

/// Sixteen bytes whose last word is a tag.
///
/// A GPU reads and writes them in one access. A CPU uses two halves, writing the tag's half last
/// and reading it first, so whoever sees a tag sees the words that go with it.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Unit([Word<true>; 2]);

impl Unit {
    /// Reads the unit, and sees what its writer did before.
    #[inline]
    pub fn load(&self) -> [u32; 4] {
        let high = self.0[1].acquire();
        bytemuck::cast([self.0[0].load(), high])
    }

    /// Reads the unit into `words` if `condition` holds.
    #[inline]
    pub fn load_if(&self, condition: bool, words: &mut [u32; 4]) {
        if condition {
            *words = self.load();
        }
    }

    /// As [`load_if`](Self::load_if), but an acquire on a GPU too.
    #[inline]
    pub fn acquire_if(&self, condition: bool, words: &mut [u32; 4]) {
        self.load_if(condition, words);
    }

    /// Zeroes the tag, and the word before it, at once.
    pub(crate) fn clear_tag(&self) {
        self.0[1].store(0);
    }

    /// Writes the unit. On a CPU this is a release.
    #[inline]
    pub fn store(&self, words: [u32; 4]) {
        let [low, high]: [u64; 2] = bytemuck::cast(words);
        self.0[0].store(low);
        self.0[1].release(high);
    }
}

pub fn release_fence() {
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
                fn load(cell: &UnsafeCell<Self>) -> Self {
                    cast(atomic(cell).load(Relaxed))
                }

                fn store(cell: &UnsafeCell<Self>, value: Self) {
                    atomic(cell).store(cast(value), Relaxed);
                }

                fn update(cell: &UnsafeCell<Self>, update: Update, value: Self) -> Self {
                    let combine: fn(Update, Self, Self) -> Self = $combine;
                    cast(atomic(cell).update(Relaxed, Relaxed, |old| cast(combine(update, cast(old), value))))
                }

                fn compare_and_swap(cell: &UnsafeCell<Self>, expected: Self, value: Self) -> Self {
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
