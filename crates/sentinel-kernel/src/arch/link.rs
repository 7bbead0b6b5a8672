//! Pointers that the host makes and the kernel follows.

use core::marker::PhantomData;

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
