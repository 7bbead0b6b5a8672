//! Commands: their arguments, their handlers, and their form in the ring.
#![allow(unsafe_code)]

mod access;
mod codec;
mod data;
mod divided;
mod fingerprint;
mod handles;
mod list;
mod matrix;
mod read_share;
#[cfg(not(target_arch = "nvptx64"))]
pub mod reflect;
mod reply;
mod share;
mod tile;

use bytemuck::Pod;

use crate::wire::{Control, Kind, MAX_PACKETS, PACKET_WORDS};
use crate::{Fault, Scope, Thread};

pub use access::{Access, Extent, MAX_LEN, Partition};
pub use codec::{Addresses, Argument, Decoder, Encoder, ResultPlace};
pub use data::{Data, MAX_DATA_BYTES, Out, Returns};
pub use divided::{Rows, Tiles};
pub use fingerprint::Fingerprint;
pub use handles::{Atomics, In, InOut, InOwn};
pub use list::List;
pub use matrix::Matrix;
pub use read_share::ReadShare;
pub use reply::{MAX_REPLY_BYTES, ReplyCell, ReplyTo};
pub use share::{Owned, Share};
pub use tile::Tile;

/// The most that a command's fields may take. A buffer handle takes 12 bytes, as does a reply's
/// return address, and plain data is rounded up to 4. Each 48 bytes fill one packet.
pub const MAX_ARGUMENT_BYTES: usize = 4 * PACKET_WORDS * MAX_PACKETS;

/// A struct that can be sent to the GPU. Use `#[derive(Command)]`.
///
/// `'a` is how long it borrows its buffers.
///
/// # Safety
///
/// The derive's code is the only implementation: it encodes, decodes and tracks every field, in
/// order, as [`Argument`] does one.
pub unsafe trait Command<'a>: Sized {
    /// Names the command in a table, whatever its lifetime.
    type Key;
    #[doc(hidden)]
    const WORDS: usize;
    #[doc(hidden)]
    const TOUCHES: bool;
    #[doc(hidden)]
    const SLICES: usize = 0;
    #[doc(hidden)]
    const RESULTS: usize = 0;
    /// Covers its name, and the name, type and layout of each field.
    #[doc(hidden)]
    const FINGERPRINT: Fingerprint;
    #[doc(hidden)]
    fn encode(&self, encoder: &mut Encoder<'_>);
    #[doc(hidden)]
    fn track(&self, each: &mut impl FnMut(Extent, Access));
    #[doc(hidden)]
    #[inline(always)]
    fn slices(&self, _each: &mut impl FnMut(&[u8])) {}
    #[doc(hidden)]
    #[inline(always)]
    fn result(&self) -> Option<ResultPlace> {
        None
    }
    #[doc(hidden)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self;
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    fn describe() -> reflect::Description;
    /// Takes a value for each field, as [`Argument::from_value`] does.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn from_values(values: &[reflect::Value<'a>]) -> Self;
}

/// What a command does on the GPU.
///
/// A handler that gives the host a value names its type, as in `impl Handler<f32> for Sum<'_>`. The
/// value is that of the scope's first lane, or [all lanes' combined](Self::COMBINE), and may take up to
/// [`MAX_REPLY_BYTES`].
pub trait Handler<Reply = ()> {
    /// Who runs it: [`Thread`], [`Warp`](crate::Warp), [`Block`](crate::Block) or
    /// [`Grid`](crate::Grid).
    type Scope: Scope;

    /// Makes the reply a combination of what every lane returns, across all blocks of a grid: for a
    /// sum, `Some(|a, b| a + b)`.
    ///
    /// The function should be associative. Its first argument comes from lower lanes, and the order is
    /// fixed by the bus's lanes and blocks, so floats give the same bits each time and on both backends.
    const COMBINE: Option<fn(Reply, Reply) -> Reply> = None;

    /// Runs on each lane of the scope. If any lane gives an error or panics, the command fails.
    fn run(self, lanes: &Self::Scope) -> Result<Reply, Fault>;
}

/// The command that does nothing. Every table has it.
#[derive(Clone, Copy, Debug)]
pub struct Nop;

// SAFETY: it has no fields.
unsafe impl<'a> Command<'a> for Nop {
    type Key = Self;
    const WORDS: usize = 0;
    const TOUCHES: bool = false;
    const FINGERPRINT: Fingerprint = Fingerprint::EMPTY;

    fn encode(&self, _: &mut Encoder<'_>) {}

    fn track(&self, _: &mut impl FnMut(Extent, Access)) {}

    #[inline(always)]
    unsafe fn decode(_: &mut Decoder<'a>) -> Self {
        Self
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn describe() -> reflect::Description {
        reflect::Description::new(&["Does nothing."], &[])
    }

    #[cfg(not(target_arch = "nvptx64"))]
    unsafe fn from_values(_: &[reflect::Value<'a>]) -> Self {
        Self
    }
}

impl Handler for Nop {
    type Scope = Thread;

    #[inline(always)]
    fn run(self, _: &Thread) -> Result<(), Fault> {
        Ok(())
    }
}

/// The shape of a handler's commands in the ring.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Its scope.
    pub kind: Kind,
    /// The words of the reply's return address, which come first.
    pub prefix_words: usize,
    /// The packets that it fills.
    pub packets: usize,
    touches: bool,
}

impl Layout {
    /// The layout of `H`. In a constant, this refuses a command or reply that is too large.
    pub const fn of<'a, H: Command<'a> + Handler<R>, R: Pod>() -> Self {
        assert!(
            size_of::<R>() <= MAX_REPLY_BYTES,
            "a reply may take at most 48 bytes: write more to an `Out` or a buffer"
        );
        assert!(
            H::RESULTS + (size_of::<R>() != 0) as usize <= 1,
            "a command has one result at most: an `Out` field, or a value that its handler returns"
        );
        let prefix_words = if size_of::<R>() == 0 { 0 } else { <ReplyTo as Argument>::WORDS };
        let words = prefix_words + H::WORDS;
        assert!(
            4 * words <= MAX_ARGUMENT_BYTES,
            "a command's fields may take at most 1536 bytes: pass more in a slice or a buffer"
        );
        let packets = if words == 0 { 1 } else { words.div_ceil(PACKET_WORDS) };
        Self { kind: <H::Scope as Scope>::KIND, prefix_words, packets, touches: H::TOUCHES }
    }

    /// The control word of its first packet.
    pub const fn control(self, opcode: u32) -> Control {
        Control::new(self.kind, opcode, self.packets).with(if self.touches {
            Control::TOUCHES
        } else {
            0
        })
    }
}
