//! Numbers that several lanes may update at once.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;

use crate::arch::{AtomicAccess, Update};

/// A number that an [`Atomic`] can hold: `u32`, `i32`, `u64`, `i64`, `f32` or `f64`.
pub trait AtomicNumber: AtomicAccess {}

impl<T: AtomicAccess> AtomicNumber for T {}

/// An integer that an [`Atomic`] can hold.
pub trait AtomicInteger: AtomicNumber + Ord {}

impl<T: AtomicAccess + Ord> AtomicInteger for T {}

/// An element of an atomic buffer or of scratch memory.
///
/// Each access is atomic but orders nothing else. Lanes see each other's writes after a barrier,
/// and in later commands. A lane must not spin on a value that another has yet to write: the CPU
/// backend runs lanes one after another between barriers.
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: every access to the cell is atomic.
unsafe impl<T: AtomicNumber> Sync for Atomic<T> {}

impl<T: AtomicNumber> Atomic<T> {
    /// Reads the value.
    #[inline(always)]
    pub fn get(&self) -> T {
        T::load(&self.0)
    }

    /// Writes the value.
    #[inline(always)]
    pub fn set(&self, value: T) {
        T::store(&self.0, value);
    }

    /// Adds `value` and returns the old value. Integers wrap, and a GPU may flush a subnormal `f32`
    /// to zero.
    #[inline(always)]
    pub fn fetch_add(&self, value: T) -> T {
        T::update(&self.0, Update::Add, value)
    }

    /// Writes `value` and returns the old value.
    #[inline(always)]
    pub fn swap(&self, value: T) -> T {
        T::update(&self.0, Update::Swap, value)
    }

    /// Writes `value` if the old value has the bits of `expected`, and returns the old value.
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, value: T) -> T {
        T::compare_and_swap(&self.0, expected, value)
    }
}

macro_rules! integer_updates {
    ($(#[$doc:meta] $name:ident = $update:ident;)*) => {
        impl<T: AtomicInteger> Atomic<T> {$(
            #[$doc]
            #[inline(always)]
            pub fn $name(&self, value: T) -> T {
                T::update(&self.0, Update::$update, value)
            }
        )*}
    };
}

integer_updates! {
    /// Keeps the lesser of the two and returns the old value.
    fetch_min = Min;
    /// Keeps the greater of the two and returns the old value.
    fetch_max = Max;
    /// Clears the bits that `value` lacks and returns the old value.
    fetch_and = And;
    /// Sets the bits of `value` and returns the old value.
    fetch_or = Or;
    /// Flips the bits of `value` and returns the old value.
    fetch_xor = Xor;
}
