//! What each half can do with numbers.

use core::cell::UnsafeCell;

/// A read-modify-write on a handler's atomic.
#[derive(Clone, Copy)]
pub enum Update {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Swap,
}

/// Relaxed atomic accesses to a number.
///
/// Each method is unsafe since a GPU faults on a cell in a thread's own memory: it must lie in a
/// buffer or in scratch memory.
pub trait AtomicAccess: bytemuck::Pod {
    unsafe fn load(cell: &UnsafeCell<Self>) -> Self;
    unsafe fn store(cell: &UnsafeCell<Self>, value: Self);
    /// Returns the old value.
    unsafe fn update(cell: &UnsafeCell<Self>, update: Update, value: Self) -> Self;
    /// Returns the old value.
    unsafe fn compare_and_swap(cell: &UnsafeCell<Self>, expected: Self, value: Self) -> Self;
}

/// What a lane does to an atomic number.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Set,
    /// Any access that gives the old value.
    Get,
}

/// The operations on a float that IEEE 754 defines exactly.
pub trait ExactMaths {
    fn sqrt(x: Self) -> Self;
    fn mul_add(x: Self, a: Self, b: Self) -> Self;
    fn round_ties_even(x: Self) -> Self;
    fn floor(x: Self) -> Self;
    fn ceil(x: Self) -> Self;
}
