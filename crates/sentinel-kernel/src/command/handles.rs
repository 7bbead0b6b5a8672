//! Buffer handles. On the host they are opaque; only a running handler can look through them.

use core::marker::PhantomData;
use core::slice;

use bytemuck::Pod;

#[cfg(not(target_arch = "nvptx64"))]
use super::reflect::{Form, Plain, Usage, Value};
use super::{Access, Argument, Decoder, Encoder, Extent, Fingerprint, Partition, ReadShare, Share};
use crate::{Atomic, AtomicNumber, Scope};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident, $bound:ident, $usage:ident, writes: $writes:literal, $partition:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'a, T>(Extent, PhantomData<&'a [T]>);

        impl<T: $bound> $name<'_, T> {
            /// # Safety
            ///
            /// Every command that the handle is sent in must have the access that the handle's type
            /// gives, to aligned elements, until it has completed.
            #[doc(hidden)]
            #[inline(always)]
            pub unsafe fn from_extent(extent: Extent) -> Self {
                Self(extent, PhantomData)
            }

            /// The number of elements.
            #[inline(always)]
            pub fn len(&self) -> usize {
                self.0.len as usize
            }

            /// Whether there are no elements.
            #[inline(always)]
            pub fn is_empty(&self) -> bool {
                self.0.len == 0
            }

            #[inline(always)]
            pub(super) fn elements(&self) -> *mut T {
                // On the CPU backend, a handler could open a bus and make handles of its own.
                assert!(self.0.tracker.is_null(), "the handle did not come with the command");
                self.0.address as *mut T
            }
        }

        // SAFETY: three words each way, and `track` names the one buffer.
        unsafe impl<'a, T: $bound> Argument<'a> for $name<'a, T> {
            const WORDS: usize = 3;
            const TOUCHES: bool = true;
            const FINGERPRINT: Fingerprint = Fingerprint::of::<T>().text(stringify!($name));

            #[inline(always)]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                self.0.address.encode(encoder);
                self.0.len.encode(encoder);
            }

            #[inline(always)]
            fn track(&self, each: &mut impl FnMut(Extent, Access)) {
                each(self.0, Access::of::<T>($writes, Partition::$partition));
            }

            #[inline(always)]
            unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
                // SAFETY: plain numbers, in the order of `encode`.
                let (address, len) = unsafe { (u64::decode(decoder), decoder.length()) };
                // SAFETY: no handle is made at null. Saying so saves a test in each loop over one.
                unsafe { core::hint::assert_unchecked(address != 0) };
                Self(Extent { address, len, tracker: core::ptr::null() }, PhantomData)
            }

            #[cfg(not(target_arch = "nvptx64"))]
            fn form() -> Form {
                Form::Handle(Plain::of::<T>(), Usage::$usage)
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline]
            unsafe fn from_value(value: Value<'a>) -> Self {
                Self(value.handle().0, PhantomData)
            }
        }
    };
}

handle!(
    /// A buffer that every lane may read.
    In, Pod, Read, writes: false, WHOLE
);
handle!(
    /// A buffer of which each lane reads only the elements that it would own in an [`InOut`].
    ///
    /// Unlike an [`In`], it can follow or precede a grid command that writes the buffer with no barrier
    /// across blocks.
    InOwn, Pod, Read, writes: false, LANES
);
handle!(
    /// A buffer whose elements are shared out among the lanes, each to read and write its own.
    InOut, Pod, Write, writes: true, LANES
);
handle!(
    /// A buffer that every lane may update anywhere, atomically. It serves scatters and histograms.
    Atomics, AtomicNumber, Atomic, writes: true, WHOLE
);

impl<T> Clone for In<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<'_, T> {}

impl<T> Clone for InOwn<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for InOwn<'_, T> {}

impl<T> Clone for Atomics<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Atomics<'_, T> {}

impl<'a, T: Pod> In<'a, T> {
    /// The elements.
    #[inline(always)]
    pub fn view<'s>(self, _lanes: &'s impl Scope) -> &'s [T]
    where
        'a: 's,
    {
        // SAFETY: a scope exists only while its command runs, and then nothing writes these.
        unsafe { slice::from_raw_parts(self.elements(), self.len()) }
    }
}

impl<'a, T: Pod> InOwn<'a, T> {
    /// This lane's elements: lane `i` of `n` reads `i`, `i + n`, `i + 2n` and so on.
    #[inline(always)]
    pub fn share<'s>(self, lanes: &'s impl Scope) -> ReadShare<'s, T>
    where
        'a: 's,
    {
        let (lane, count) = lanes.place();
        // SAFETY: until a barrier across blocks, only this lane can write these, in a later command.
        unsafe { ReadShare::new(self.elements(), self.len(), lane, count) }
    }
}

impl<'a, T: Pod> InOut<'a, T> {
    /// This lane's elements: lane `i` of `n` owns `i`, `i + n`, `i + 2n` and so on.
    #[inline(always)]
    pub fn share<'s>(self, lanes: &'s impl Scope) -> Share<'s, T>
    where
        'a: 's,
    {
        let (lane, count) = lanes.place();
        // SAFETY: the running command has the elements to itself. Each lane has one copy of this
        // handle, spent here, and one scope, whose index no other lane has.
        unsafe { Share::new(self.elements(), self.len(), lane, count) }
    }

    /// All the elements, for a handler that runs on one lane.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the handle is spent for it")]
    pub fn whole<'s, S: 'static>(self, _lane: &'s crate::Thread<S>) -> &'s mut [T]
    where
        'a: 's,
    {
        // SAFETY: as in `share`, with one lane.
        unsafe { slice::from_raw_parts_mut(self.elements(), self.len()) }
    }
}

impl<'a, T: AtomicNumber> Atomics<'a, T> {
    /// The elements.
    #[inline(always)]
    pub fn view<'s>(self, _lanes: &'s impl Scope) -> &'s [Atomic<T>]
    where
        'a: 's,
    {
        // SAFETY: `Atomic<T>` is a transparent `T`, and while the command runs every access to
        // these elements is through one.
        unsafe { slice::from_raw_parts(self.elements().cast(), self.len()) }
    }
}
