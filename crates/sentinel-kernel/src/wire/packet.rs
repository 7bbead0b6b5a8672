//! The 64-byte packet and the ring of them.
//!
//! A 64-byte read over PCIe can tear, but a 16-byte one cannot. So each of a packet's four units
//! ends in the same control word, whose lap tag tells a fresh unit from the one that the slot held a
//! lap ago. Slots are never cleared, and the kernel polls the next slot itself, not a head index.

use crate::arch::{Link, Unit};

/// Argument words in one 16-byte unit.
pub const UNIT_WORDS: usize = 3;
/// Argument words in one packet.
pub const PACKET_WORDS: usize = 4 * UNIT_WORDS;
/// The most packets that one command may fill.
pub const MAX_PACKETS: usize = 32;
/// The highest opcode.
pub const MAX_OPCODE: u32 = 0xfff;

/// Who acts on a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// One lane.
    Thread = 1,
    /// The 32 lanes of a warp.
    Warp = 2,
    /// Every lane of the queue's block.
    Block = 3,
    /// Every lane of every block.
    Grid = 7,
    /// The dispatcher, which holds the queue until the word that the opcode names reaches the
    /// value in the first two argument words. See [`GATE`].
    Wait = 4,
}

/// As the opcode of a [`Kind::Wait`] packet, the queue's own gate. Any other is a queue's index,
/// and names that queue's completed position.
pub const GATE: u32 = MAX_OPCODE;

/// The last word of each unit.
///
/// | Bits | Field |
/// |---|---|
/// | 0 to 11 | opcode |
/// | 12 to 14 | [`Kind`] |
/// | 15 to 17 | [`WAVE`](Self::WAVE), [`JOINED`](Self::JOINED), [`TOUCHES`](Self::TOUCHES) |
/// | 18 to 23 | packets of this command still to come |
/// | 24 to 31 | lap tag |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Control(pub u32);

impl Control {
    /// The command belongs to a wave.
    pub const WAVE: u32 = 1 << 15;
    /// The command may run beside the one before it. A grid command then needs no barrier across blocks.
    pub const JOINED: u32 = 1 << 16;
    /// The command uses a buffer, so its completion needs a release. A grid command is taken to use one
    /// in any case, and has this only if it writes outside device memory.
    pub const TOUCHES: u32 = 1 << 17;
    /// Set in the kinds that a block's workers cannot take on their own: grid and wait.
    pub(crate) const SPECIAL: u32 = 1 << 14;
    pub(crate) const MORE: u32 = 0x3f << 18;
    pub(crate) const LAP: u32 = 0xff << 24;

    /// Follows the last packet of a batch. No packet has it.
    pub(crate) const MARK: Self = Self(0);

    /// The control word of a command's first packet, without a lap tag.
    pub const fn new(kind: Kind, opcode: u32, packets: usize) -> Self {
        Self(opcode | (kind as u32) << 12 | (packets as u32 - 1) << 18)
    }

    /// The control word of a later packet, with `packets` left, itself included. It reads as a
    /// no-op in a wave, so the dispatcher may start or stop at one.
    pub const fn continuation(packets: usize) -> Self {
        Self::new(Kind::Thread, 0, packets).with(Self::WAVE | Self::JOINED)
    }

    /// This word with `bits` set.
    pub const fn with(self, bits: u32) -> Self {
        Self(self.0 | bits)
    }

    /// Whether any of `bits` is set.
    pub const fn has(self, bits: u32) -> bool {
        self.0 & bits != 0
    }

    /// The handler's number in its table.
    pub const fn opcode(self) -> u32 {
        self.0 & MAX_OPCODE
    }

    /// Whether the packet is of this kind.
    pub const fn is(self, kind: Kind) -> bool {
        self.0 & 7 << 12 == (kind as u32) << 12
    }

    /// Who acts on the packet.
    pub const fn kind(self) -> Kind {
        match self.0 >> 12 & 7 {
            1 => Kind::Thread,
            2 => Kind::Warp,
            3 => Kind::Block,
            7 => Kind::Grid,
            _ => Kind::Wait,
        }
    }

    /// Whether this is a block or a grid command.
    pub(crate) const fn is_for_whole_blocks(self) -> bool {
        self.0 & 3 << 12 == (Kind::Block as u32) << 12
    }

    /// Whether the packet is a command, and not a wait.
    pub(crate) const fn is_command(self) -> bool {
        self.0 & 3 << 12 != 0
    }

    /// This word for a bus with `blocks`. With one, a grid command is an ordinary block command.
    #[inline(always)]
    pub const fn for_blocks(self, blocks: u32) -> Self {
        if self.is(Kind::Grid) && blocks == 1 { Self(self.0 & !Self::SPECIAL) } else { self }
    }

    /// The packets left of this command, this one included.
    pub const fn packets(self) -> u32 {
        ((self.0 & Self::MORE) >> 18) + 1
    }
}

/// The control words that have `bits` under `mask`.
#[derive(Clone, Copy)]
pub(crate) struct Pattern {
    mask: u32,
    bits: u32,
}

impl Pattern {
    /// Thread commands outside a wave.
    pub const ORDERED_THREAD: Self = Self::of(Kind::Thread, Control::WAVE, 0);
    pub const BLOCK: Self = Self::of(Kind::Block, 0, 0);
    /// Grid commands that need no barrier after the one before.
    pub const JOINED_GRID: Self = Self::of(Kind::Grid, Control::JOINED, Control::JOINED);
    /// No packet's control word, nor the mark.
    pub const NOTHING: Self = Self { mask: u32::MAX, bits: 1 };

    /// Commands of this kind, with just the flags `set` among `flags`.
    const fn of(kind: Kind, flags: u32, set: u32) -> Self {
        Self { mask: 7 << 12 | flags, bits: (kind as u32) << 12 | set }
    }

    pub const fn matches(self, control: Control) -> bool {
        control.0 & self.mask == self.bits
    }

    /// The word that matches, and is otherwise `control`.
    pub const fn applied_to(self, control: Control) -> Control {
        Control(control.0 & !self.mask | self.bits)
    }
}

/// One packet's place in memory that another processor reads.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C, align(64))]
pub struct Slot {
    /// Three argument words and a tag word each.
    pub units: [Unit; 4],
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() == 64);

/// A queue's ring. A position counts packets from the start and never wraps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ring {
    slots: Link<Slot>,
    /// The capacity less one.
    mask: u32,
    /// Its base-2 logarithm, and above that [`IN_DEVICE_MEMORY`](Self::IN_DEVICE_MEMORY).
    shift: u32,
}

impl Ring {
    /// A bit that shifts ignore. It keeps a ring to 16 bytes, which load at once.
    const IN_DEVICE_MEMORY: u32 = 32;

    /// A ring of `capacity` slots: a power of two up to 2²⁴, so that the low half of a position
    /// gives its slot and its lap tag.
    #[inline(always)]
    pub fn new(slots: Link<Slot>, capacity: u32) -> Self {
        Self { slots, mask: capacity - 1, shift: capacity.trailing_zeros() }
    }

    /// Says where the slots are. A ring in device memory is quick to poll, and has no mirrors.
    pub fn in_device_memory_if(self, condition: bool) -> Self {
        Self { shift: self.shift | if condition { Self::IN_DEVICE_MEMORY } else { 0 }, ..self }
    }

    /// Whether the slots are in the GPU's own memory.
    #[inline(always)]
    pub fn is_in_device_memory(&self) -> bool {
        self.shift & Self::IN_DEVICE_MEMORY != 0
    }

    /// The number of slots.
    #[inline(always)]
    pub fn capacity(&self) -> u64 {
        u64::from(self.mask) + 1
    }

    /// The slot of the packet at `position`.
    #[inline(always)]
    pub fn slot(&self, position: u64) -> &Slot {
        self.slots.at((position as u32 & self.mask) as usize)
    }

    /// The lap tag of the packet at `position`, in place. The first lap's differs from zeroed memory.
    #[inline(always)]
    pub fn lap(&self, position: u64) -> u32 {
        (position as u32).wrapping_shr(self.shift).wrapping_add(1) << 24
    }

    /// Whether `unit`, read from the slot of `position`, belongs to that position's packet.
    #[inline(always)]
    pub fn is_fresh(&self, position: u64, unit: [u32; 4]) -> bool {
        unit[3] & Control::LAP == self.lap(position)
    }

    /// Writes the packet at `position`, after everything that this thread wrote before.
    #[cfg(not(target_arch = "nvptx64"))]
    #[inline(always)]
    pub fn write(&self, position: u64, control: Control, words: &[u32; PACKET_WORDS]) {
        for (unit, words) in
            self.slot(position).units.iter().zip(self.units(position, control, words))
        {
            unit.store(words);
        }
    }

    /// The units of the packet at `position`.
    #[inline(always)]
    pub fn units(
        &self,
        position: u64,
        control: Control,
        words: &[u32; PACKET_WORDS],
    ) -> [[u32; 4]; 4] {
        let (tag, &[a, b, c, d, e, f, g, h, i, j, k, l]) = (control.0 | self.lap(position), words);
        [[a, b, c, tag], [d, e, f, tag], [g, h, i, tag], [j, k, l, tag]]
    }
}
