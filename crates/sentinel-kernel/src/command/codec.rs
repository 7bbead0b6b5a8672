//! Arguments as 32-bit words, field by field.

use bytemuck::Pod;

use super::access::{Access, Extent};
use super::fingerprint::Fingerprint;
#[cfg(not(target_arch = "nvptx64"))]
use super::reflect::{Form, Plain, Value};
use crate::block::{Packet, Staged};
use crate::wire::{DATA_ALIGN, PACKET_WORDS, UNIT_WORDS};

/// A command's result.
#[derive(Clone, Copy)]
pub struct ResultPlace {
    /// Where it goes, perhaps with [`TAGGED`](crate::wire::TAGGED), or 0 on the host.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
}

/// Where the host has put a command's slices, one after another, and has made room for its result.
#[derive(Clone, Copy, Default)]
pub struct Addresses {
    /// That of the first slice.
    pub slices: u64,
    /// As a [`ResultPlace`] has it.
    pub result: u64,
}

/// A field of a command: any [`Pod`] value, a buffer handle, a [`List`](super::List) or an
/// [`Out`](super::Out). The derive also takes `&[T]`.
///
/// # Safety
///
/// `encode` and `decode` must use exactly `WORDS` words and agree on them, and `track` must name
/// every buffer that the decoded value can reach.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent to the GPU",
    note = "a command's field is `Pod` data, a `&[T]` of that, a buffer handle (`In`, `InOwn`, `InOut`, `Atomics`), a `List` or an `Out`"
)]
pub unsafe trait Argument<'a>: Sized {
    #[doc(hidden)]
    const WORDS: usize;
    /// Whether it can reach a buffer.
    #[doc(hidden)]
    const TOUCHES: bool;
    /// How many slices of the host's it has.
    #[doc(hidden)]
    const SLICES: usize = 0;
    /// How many results it asks for.
    #[doc(hidden)]
    const RESULTS: usize = 0;
    /// Covers all that the host and the GPU must agree on to pass it.
    #[doc(hidden)]
    const FINGERPRINT: Fingerprint;
    #[doc(hidden)]
    fn encode(&self, encoder: &mut Encoder<'_>);
    /// Names each buffer, and how it may be used.
    #[doc(hidden)]
    fn track(&self, each: &mut impl FnMut(Extent, Access));
    /// Gives each of the host's slices, in the order that they are encoded.
    #[doc(hidden)]
    #[inline(always)]
    fn slices(&self, _each: &mut impl FnMut(&[u8])) {}
    #[doc(hidden)]
    #[inline(always)]
    fn result(&self) -> Option<ResultPlace> {
        None
    }
    /// The words must come from `encode`, and be decoded at most once on each lane.
    #[doc(hidden)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self;
    /// What other languages give for it.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    fn form() -> Form;
    /// The value must fit `form`, and a handle's extent must allow what its `Usage` says.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn from_value(value: Value<'a>) -> Self;
}

// SAFETY: any bytes are a valid `Pod`, and it holds no reference.
unsafe impl<'a, T: Pod> Argument<'a> for T {
    const WORDS: usize = size_of::<T>().div_ceil(4);
    const TOUCHES: bool = false;
    const FINGERPRINT: Fingerprint = Fingerprint::of::<T>();

    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        let (words, rest) = bytemuck::bytes_of(self).as_chunks::<4>();
        for &word in words {
            encoder.word(u32::from_ne_bytes(word));
        }
        if !rest.is_empty() {
            let mut word = [0; 4];
            word[..rest.len()].copy_from_slice(rest);
            encoder.word(u32::from_ne_bytes(word));
        }
    }

    #[inline(always)]
    fn track(&self, _: &mut impl FnMut(Extent, Access)) {}

    #[inline(always)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
        let mut value = T::zeroed();
        let (words, rest) = bytemuck::bytes_of_mut(&mut value).as_chunks_mut::<4>();
        for word in words {
            *word = decoder.word().to_ne_bytes();
        }
        if !rest.is_empty() {
            rest.copy_from_slice(&decoder.word().to_ne_bytes()[..rest.len()]);
        }
        value
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn form() -> Form {
        Form::Value(Plain::of::<T>())
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    unsafe fn from_value(value: Value<'a>) -> Self {
        bytemuck::pod_read_unaligned(value.bytes())
    }
}

/// Fills a command's words in order.
pub struct Encoder<'w> {
    words: &'w mut [u32],
    next: usize,
    addresses: Addresses,
}

impl<'w> Encoder<'w> {
    /// Starts at the first of `words`.
    #[inline(always)]
    pub fn new(words: &'w mut [u32], addresses: Addresses) -> Self {
        Self { words, next: 0, addresses }
    }

    /// The address of the next slice, which has this many bytes.
    #[inline(always)]
    pub(super) fn place_slice(&mut self, bytes: usize) -> u64 {
        let address = self.addresses.slices;
        self.addresses.slices += bytes.next_multiple_of(DATA_ALIGN) as u64;
        address
    }

    #[inline(always)]
    pub(super) fn result(&self) -> u64 {
        self.addresses.result
    }

    #[inline(always)]
    fn word(&mut self, word: u32) {
        self.words[self.next] = word;
        self.next += 1;
    }

    #[inline(always)]
    pub(super) fn skip(&mut self, words: usize) {
        self.next += words;
    }
}

/// Reads a command's words in order from a block's buffers.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    /// The first packet, if it was loaded ahead of time.
    head: Option<Packet>,
    staged: Staged<'a>,
    next: usize,
    /// A bit for each word of the first packet that was read as a buffer's length.
    pub(crate) lengths: u32,
}

impl<'a> Decoder<'a> {
    #[inline(always)]
    pub(crate) fn new(head: Packet, staged: Staged<'a>) -> Self {
        Self { head: Some(head), staged, next: 0, lengths: 0 }
    }

    #[inline(always)]
    fn word(&mut self) -> u32 {
        let index = self.next;
        self.next += 1;
        match self.head {
            Some(head) if index < PACKET_WORDS => head.0[index / UNIT_WORDS][index % UNIT_WORDS],
            _ => self.staged.word(index),
        }
    }

    #[inline(always)]
    pub(super) fn length(&mut self) -> u32 {
        if self.next < PACKET_WORDS {
            self.lengths |= 1 << self.next;
        }
        self.word()
    }

    /// Steps over `words`, and returns a decoder for them that can start anywhere among them.
    #[inline(always)]
    pub(super) fn split_off(&mut self, words: usize) -> Self {
        let part = Self { head: None, ..*self };
        self.next += words;
        part
    }
}
