//! Everything that differs between a GPU and the CPU backend. Both halves export the same names.
#![allow(unsafe_code)]

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::*;

#[cfg(target_arch = "nvptx64")]
mod ptx;
#[cfg(target_arch = "nvptx64")]
pub use ptx::*;

use core::cell::UnsafeCell;
use core::marker::PhantomData;

/// A word in pinned memory, which the host or another device may share.
pub type HostWord = Word<true>;
/// A word that only this GPU's blocks share.
pub type DeviceWord = Word<false>;

/// The address of one or more `T` that stay valid while the bus's kernel can run.
#[repr(transparent)]
pub struct Link<T>(u64, PhantomData<fn() -> T>);

impl<T> Link<T> {
    /// # Safety
    ///
    /// Whenever the link or a copy is followed, `address` must hold as many valid `T` as the
    /// structure that holds the link says, and nothing may write them except through `&T`.
    #[inline(always)]
    pub const unsafe fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    /// The address.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0
    }

    /// A link to part of a structure that was itself reached through a link.
    #[inline(always)]
    pub(crate) fn within(part: &'static T) -> Self {
        Self(core::ptr::from_ref(part) as u64, PhantomData)
    }

    #[inline(always)]
    pub(crate) fn get<'a>(self) -> &'a T {
        self.at(0)
    }

    #[inline(always)]
    pub(crate) fn at<'a>(self, index: usize) -> &'a T {
        // SAFETY: promised by the caller of `new`. Only the dispatcher and the layouts in `wire`
        // follow links; they stay within the stated counts and keep nothing past their launch.
        unsafe { &*(self.0 as *const T).add(index) }
    }
}

impl<T> Clone for Link<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Link<T> {}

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
pub trait AtomicAccess: bytemuck::Pod {
    fn load(cell: &UnsafeCell<Self>) -> Self;
    fn store(cell: &UnsafeCell<Self>, value: Self);
    /// Returns the old value.
    fn update(cell: &UnsafeCell<Self>, update: Update, value: Self) -> Self;
    /// Returns the old value.
    fn compare_and_swap(cell: &UnsafeCell<Self>, expected: Self, value: Self) -> Self;
}

/// The operations on a float that IEEE 754 defines exactly.
pub trait ExactMaths {
    fn sqrt(x: Self) -> Self;
    fn mul_add(x: Self, a: Self, b: Self) -> Self;
    fn round_ties_even(x: Self) -> Self;
    fn floor(x: Self) -> Self;
    fn ceil(x: Self) -> Self;
}
