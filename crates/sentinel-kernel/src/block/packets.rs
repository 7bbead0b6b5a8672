//! Packets in a block's shared memory.
#![allow(unsafe_code)]

use crate::arch::SharedCell;
use crate::wire::{BUFFERED, Control, Kind, PACKET_WORDS, UNIT_WORDS};

/// A packet in registers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Packet(pub [[u32; 4]; 4]);

impl Packet {
    #[inline(always)]
    pub fn control(&self) -> Control {
        Control(self.0[0][3])
    }

    /// Whether any of the argument words with a bit in `words` is 0.
    #[inline(always)]
    pub fn has_zero_in(&self, words: u32) -> bool {
        let is_zero = |index: usize| self.0[index / UNIT_WORDS][index % UNIT_WORDS] == 0;
        (0..PACKET_WORDS).fold(false, |any, index| any | (words >> index & 1 != 0) & is_zero(index))
    }
}

/// One unit, aligned for a single access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct Uint4(pub [u32; 4]);

/// A packet in shared memory.
#[repr(transparent)]
pub struct SharedPacket(pub [SharedCell<Uint4>; 4]);

impl SharedPacket {
    /// Units that go unused are never loaded.
    #[inline(always)]
    pub fn get(&self) -> Packet {
        let [a, b, c, d] = &self.0;
        Packet([a.get().0, b.get().0, c.get().0, d.get().0])
    }

    #[inline(always)]
    pub fn copy_from(&self, other: &Self) {
        let ([a, b, c, d], [to_a, to_b, to_c, to_d]) = (other.get().0, &self.0);
        to_a.set(Uint4(a));
        to_b.set(Uint4(b));
        to_c.set(Uint4(c));
        to_d.set(Uint4(d));
    }

    /// Gives it [`Control::MARK`], which ends a batch and, as an order's first packet, sends
    /// the workers home.
    #[inline(always)]
    pub fn mark(&self) {
        self.0.iter().for_each(|unit| unit.set(Uint4([0; 4])));
    }
}

/// An element of one of the arrays in block memory. A check here would cost a tenth of a tiny
/// command, so only the CPU backend, which runs the same dispatcher, has one.
#[inline(always)]
pub fn element<T, const N: usize>(array: &[T; N], index: u32) -> &T {
    if cfg!(target_arch = "nvptx64") {
        // SAFETY: the dispatcher's lanes are below `MAX_LANES`, its parities below 2, and its packets
        // lie within a batch or are the mark after one. A batch holds only whole commands.
        unsafe { array.get_unchecked(index as usize) }
    } else {
        &array[index as usize]
    }
}

/// A block's two buffers, end to end.
#[repr(transparent)]
pub struct Buffers([SharedPacket; BUFFERED as usize]);

impl Buffers {
    #[inline(always)]
    pub fn at(&self, at: u32) -> &SharedPacket {
        element(&self.0, at)
    }

    /// The command at `at`.
    #[inline(always)]
    pub fn staged(&self, at: u32) -> Staged<'_> {
        Staged(self, at)
    }

    #[inline(always)]
    pub fn control(&self, at: u32) -> Control {
        self.at(at).get().control()
    }

    /// The first grid command from `at` on, or `end`.
    #[inline(always)]
    pub fn next_grid_command(&self, mut at: u32, end: u32) -> u32 {
        while at < end && !self.control(at).is(Kind::Grid) {
            at += 1;
        }
        at
    }
}

/// A command in a block's buffers.
#[derive(Clone, Copy)]
pub struct Staged<'a>(&'a Buffers, u32);

impl Staged<'_> {
    /// Its first packet.
    #[inline(always)]
    pub fn head(self) -> Packet {
        self.0.at(self.1).get()
    }

    /// Its argument word at `index`.
    #[inline(always)]
    pub fn word(self, index: usize) -> u32 {
        let (unit, word) = (index as u32 / UNIT_WORDS as u32, index as u32 % UNIT_WORDS as u32);
        let [a, b, c, _] = self.0.at(self.1 + unit / 4).0[unit as usize % 4].get().0;
        match word {
            0 => a,
            1 => b,
            _ => c,
        }
    }
}
