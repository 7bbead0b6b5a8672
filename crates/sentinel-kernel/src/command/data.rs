//! Data that travels with a command, and the result that comes back from it.
//!
//! Each lies in an arena of its queue, and the packet has its address. A small result is written to
//! the block's outbox instead and then sent as tagged units, which spares the host the wait for a release.

use core::marker::PhantomData;
use core::{ptr, slice};

use bytemuck::Pod;

use super::access::{Access, Extent};
use super::codec::{Argument, Decoder, Encoder, ResultPlace};
use super::fingerprint::Fingerprint;
#[cfg(not(target_arch = "nvptx64"))]
use super::reflect::{Form, Plain, Value};
use super::share::Share;
use crate::block;
use crate::scope::{Scope, Thread};
use crate::wire::TAGGED;

/// The most bytes that a command's slices may have together, and the most that its result may.
pub const MAX_DATA_BYTES: usize = 64 << 10;

const fn element<T>() -> Fingerprint {
    assert!(
        size_of::<T>() > 0 && align_of::<T>() <= 16,
        "an element of a slice or a result has a size, and is aligned to at most 16 bytes"
    );
    Fingerprint::of::<T>()
}

/// Stands for a field of type `&[T]`, which coherence keeps from being an [`Argument`] itself.
pub struct Data<'a, T>(pub &'a [T]);

// SAFETY: three words each way. The host copies what `slices` names to where the encoder says.
unsafe impl<'a, T: Pod> Argument<'a> for Data<'a, T> {
    const WORDS: usize = 3;
    const TOUCHES: bool = true;
    const SLICES: usize = 1;
    const FINGERPRINT: Fingerprint = element::<T>().text("Data");

    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.place_slice(size_of_val(self.0)).encode(encoder);
        (self.0.len() as u32).encode(encoder);
    }

    #[inline(always)]
    fn track(&self, _: &mut impl FnMut(Extent, Access)) {}

    #[inline(always)]
    fn slices(&self, each: &mut impl FnMut(&[u8])) {
        each(bytemuck::cast_slice(self.0));
    }

    #[inline(always)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
        // SAFETY: in the order of `encode`. The host keeps the copy until the command has completed.
        unsafe {
            let (address, len) = (u64::decode(decoder), u32::decode(decoder));
            Self(slice::from_raw_parts(address as *const T, len as usize))
        }
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn form() -> Form {
        Form::Slice(Plain::of::<T>())
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    unsafe fn from_value(value: Value<'a>) -> Self {
        Self(bytemuck::cast_slice(value.bytes()))
    }
}

/// A result that the lanes write, each its own part, and that the host reads as a slice.
///
/// Its elements start as zeros. A command has at most one, and is sent with `request`.
#[derive(Debug)]
pub struct Out<'a, T> {
    /// As a [`ResultPlace`] has it, or 0 if this did not come with a command.
    address: u64,
    len: usize,
    /// The pointer keeps it on its lane.
    elements: PhantomData<(&'a [T], *const ())>,
}

impl<'a, T: Pod> Out<'a, T> {
    /// Asks for `len` elements.
    #[inline(always)]
    pub fn new(len: usize) -> Self {
        Self { address: 0, len, elements: PhantomData }
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// This lane's elements: lane `i` of `n` owns `i`, `i + n`, `i + 2n` and so on.
    #[inline(always)]
    pub fn share<'s>(self, lanes: &'s impl Scope) -> Share<'s, T>
    where
        'a: 's,
    {
        let (lane, count) = lanes.place();
        // SAFETY: as for an `InOut`.
        unsafe { Share::new(self.elements(), self.len, lane, count) }
    }

    /// All the elements, for a handler that runs on one lane.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the handle is spent for it")]
    pub fn whole<'s, S: 'static>(self, _lane: &'s Thread<S>) -> &'s mut [T]
    where
        'a: 's,
    {
        // SAFETY: as in `share`, with one lane.
        unsafe { slice::from_raw_parts_mut(self.elements(), self.len) }
    }

    #[inline(always)]
    fn elements(&self) -> *mut T {
        assert!(self.address != 0, "the result did not come with the command");
        if self.address & TAGGED != 0 {
            block::outbox().cast()
        } else {
            ptr::with_exposed_provenance_mut(self.address as usize)
        }
    }
}

// SAFETY: three words each way. The host makes room for what `result` says, where the encoder says.
unsafe impl<'a, T: Pod> Argument<'a> for Out<'a, T> {
    const WORDS: usize = 3;
    const TOUCHES: bool = true;
    const RESULTS: usize = 1;
    const FINGERPRINT: Fingerprint = element::<T>().text("Out");

    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.result().encode(encoder);
        (self.len as u32).encode(encoder);
    }

    #[inline(always)]
    fn track(&self, _: &mut impl FnMut(Extent, Access)) {}

    #[inline(always)]
    fn result(&self) -> Option<ResultPlace> {
        Some(ResultPlace { address: self.address, bytes: self.len.saturating_mul(size_of::<T>()) })
    }

    #[inline(always)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
        // SAFETY: plain numbers, in the order of `encode`.
        let (address, len) = unsafe { (u64::decode(decoder), u32::decode(decoder)) };
        Self { address, len: len as usize, elements: PhantomData }
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn form() -> Form {
        Form::Out(Plain::of::<T>())
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    unsafe fn from_value(value: Value<'a>) -> Self {
        Self::new(value.count())
    }
}

/// A command with an [`Out`] field. `#[derive(Command)]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `Out` field, so it has no result to request",
    note = "use `submit`, or `call` for a value that its handler returns"
)]
pub trait Returns {
    /// The type of the result's elements.
    type Element: Pod;
}

impl<T: Pod> Returns for Out<'_, T> {
    type Element = T;
}
