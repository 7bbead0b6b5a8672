//! Numbers that several lanes may update at once.
#![allow(unsafe_code)]

use core::any::Any;
use core::cell::UnsafeCell;

use bytemuck::cast;

use crate::arch::{self, Access, AtomicAccess, Update};

/// A GPU's atomic addition of `f32` flushes subnormals to zero. With an addend this large, a
/// subnormal is rounded away in any case, and none can result.
const NEVER_FLUSHED: f32 = f32::MIN_POSITIVE * (1 << 25) as f32;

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
/// backend runs lanes one after another between barriers. It fails a command in which one lane
/// [`set`](Self::set)s a scratch word that another reads or updates, with no barrier between.
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: every access to the cell is atomic.
unsafe impl<T: AtomicNumber> Sync for Atomic<T> {}

impl<T: AtomicNumber> Atomic<T> {
    /// Reads the value.
    #[track_caller]
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: an `Atomic` is only ever part of a buffer or of scratch memory.
        unsafe { T::load(self.cell(Access::Get)) }
    }

    /// Writes the value.
    #[track_caller]
    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`.
        unsafe { T::store(self.cell(Access::Set), value) }
    }

    /// Adds `value` and returns the old value. Integers wrap.
    #[track_caller]
    #[inline(always)]
    pub fn fetch_add(&self, value: T) -> T {
        match (&value as &dyn Any).downcast_ref::<f32>() {
            Some(&small) if small.abs() < NEVER_FLUSHED => self.add_exactly(small),
            _ => self.update(Update::Add, value),
        }
    }

    /// `T` is `f32`.
    #[track_caller]
    #[inline(always)]
    fn add_exactly(&self, value: f32) -> T {
        let mut old = self.get();
        loop {
            let (bits, sum) = (cast::<T, u32>(old), cast::<T, f32>(old) + value);
            if sum.to_bits() != bits {
                old = self.compare_and_swap(old, cast(sum));
            }
            if cast::<T, u32>(old) == bits {
                return old;
            }
        }
    }

    /// Writes `value` and returns the old value.
    #[track_caller]
    #[inline(always)]
    pub fn swap(&self, value: T) -> T {
        self.update(Update::Swap, value)
    }

    /// Writes `value` if the old value has the bits of `expected`, and returns the old value.
    #[track_caller]
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, value: T) -> T {
        // SAFETY: as in `get`.
        unsafe { T::compare_and_swap(self.cell(Access::Get), expected, value) }
    }

    #[track_caller]
    #[inline(always)]
    fn update(&self, update: Update, value: T) -> T {
        // SAFETY: as in `get`.
        unsafe { T::update(self.cell(Access::Get), update, value) }
    }

    #[track_caller]
    #[inline(always)]
    fn cell(&self, access: Access) -> &UnsafeCell<T> {
        arch::check_access(self.0.get().cast(), access);
        &self.0
    }
}

macro_rules! integer_updates {
    ($(#[$doc:meta] $name:ident = $update:ident;)*) => {
        impl<T: AtomicInteger> Atomic<T> {$(
            #[$doc]
            #[track_caller]
            #[inline(always)]
            pub fn $name(&self, value: T) -> T {
                self.update(Update::$update, value)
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
