//! Lends an input's memory to the GPU, and gives each packet back only once the GPU has read it.
//!
//! The bus does not track memory that it did not allocate. So each round has a token, a tiny
//! buffer, for each queue, and its payload handles count as reads of that. Wherever a stage sends
//! them, the round's packets are free when its tokens are idle.
//!
//! Packets whose fate is open for longer are copied to memory of our own, so that they never hold up
//! the input: those that the assembler holds, and those from before the layout was known.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use memmap2::MmapRaw;
use sentinel_host::foreign::{self, Registration};
use sentinel_host::{Buffer, Memory, Queue, Table};
use sentinel_kernel::In;
use sentinel_pixels::Pixels;

use crate::Error;
use crate::format::PacketSize;
use crate::input::arena::{self, Arena};
use crate::input::{Input, Packet, Progress, Received};
use crate::wire::{Datagram, Reject};

/// The most rounds that the GPU is given at once. Behind them packets gather into larger rounds.
const ROUNDS: usize = 16;

/// What the assembler may hold.
const HOLD_BYTES: usize = 16 << 20;
const MAX_HELD_PACKETS: usize = 1 << 14;

const UNIT: usize = size_of::<Pixels>();

/// Where a packet's pixels lie.
#[derive(Clone, Copy, Debug)]
pub(super) struct Payload {
    pub region: usize,
    pub address: usize,
}

pub(super) struct PacketMemory {
    /// Taken only on drop.
    lent: Option<Lent>,
    live: bool,
    stride: usize,
    /// The regions that are the input's. The hold comes next, and then the backlog.
    input_regions: usize,
    hold_stride: usize,
    /// Whether a round that the GPU has may read the hold.
    hold_is_read: bool,
    /// How many of the next packets lie in the backlog, and are not the input's to release.
    backlog_len: usize,
    fill_value: Buffer<Pixels>,
    /// A circle of [`ROUNDS`] sets of tokens.
    tokens: Vec<Vec<Buffer<u16>>>,
    /// The set of the oldest round that the GPU has, and the packets in each round from it on.
    oldest: usize,
    rounds: VecDeque<usize>,
}

/// Fields drop in order, so memory is unregistered before it is unmapped.
struct Lent {
    regions: Vec<(Range<usize>, Registration)>,
    input: Box<dyn Input>,
    hold: MmapRaw,
    backlog: Option<Arena>,
}

impl PacketMemory {
    /// With `has_backlog`, packets can be [set aside](Self::set_aside).
    pub fn new<T: Table>(
        bus: &Queue<T>,
        input: Box<dyn Input>,
        size: PacketSize,
        has_backlog: bool,
        queues: usize,
    ) -> Result<Self, Error> {
        let tokens = |_| bus.zeroed(Memory::Pinned, queues)?.into_chunks(1);
        let tokens = (0..ROUNDS).map(tokens).collect::<Result<_, _>>()?;
        size.check()?;
        let hold_stride = size.payload.next_multiple_of(UNIT);
        let hold = arena::map(HOLD_BYTES.min(MAX_HELD_PACKETS * hold_stride))?;
        let backlog = has_backlog.then(|| Arena::of_bytes(size, Arena::USUAL_BYTES)).transpose()?;

        let mut memory = input.memory();
        let input_regions = memory.len();
        memory.push(arena::region(&hold));
        memory.extend(backlog.iter().flat_map(Arena::memory));
        let mut lent = Lent { regions: Vec::new(), input, hold, backlog };
        for region in memory {
            let start = region.cast::<u8>().as_ptr().expose_provenance();
            // SAFETY: `lent` keeps the memory mapped until it is dropped, which is after the
            // registration. `drop` first waits for every command that reads it.
            lent.regions.push((start..start + region.len(), unsafe { bus.register(region) }?));
        }
        Ok(Self {
            live: lent.input.is_live(),
            stride: lent.input.stride(),
            lent: Some(lent),
            input_regions,
            hold_stride,
            hold_is_read: false,
            backlog_len: 0,
            fill_value: bus.zeroed(Memory::Pinned, 1)?,
            tokens,
            oldest: 0,
            rounds: VecDeque::new(),
        })
    }

    #[inline]
    fn lent(&self) -> &Lent {
        self.lent.as_ref().expect("only taken on drop")
    }

    fn lent_mut(&mut self) -> &mut Lent {
        self.lent.as_mut().expect("only taken on drop")
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// The usual distance between the input's packets.
    #[inline]
    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn receive(
        &mut self,
        packets: &mut VecDeque<Packet>,
        limit: usize,
    ) -> Result<Progress, Error> {
        self.lent_mut().input.receive(packets, limit)
    }

    pub fn close(&mut self) -> Result<(), Error> {
        self.lent_mut().input.close()
    }

    pub fn kernel_drops(&mut self) -> u64 {
        self.lent_mut().input.kernel_drops()
    }

    pub fn wait_for_input(&mut self, timeout: Duration) {
        self.lent_mut().input.wait(timeout);
    }

    /// The bytes of a packet that has been received, and is in no round yet.
    #[inline]
    pub fn datagram(&self, received: &Received) -> Datagram<'_> {
        let (start, len) = (received.address(), received.captured());
        let region = &self.lent().regions[received.region()].0;
        assert!(
            region.start <= start && start + len <= region.end,
            "a packet lies in its input's memory"
        );
        // SAFETY: the bytes are mapped, and stay as they are until the packet is released, which
        // takes `&mut self`.
        let captured =
            unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(start), len) };
        Datagram { captured, sent_len: received.sent_len() }
    }

    /// Releases the oldest packet at once. If its datagram is given, this returns a copy in the
    /// backlog, and whether that was full and has dropped its oldest.
    pub fn set_aside(&mut self, received: Option<&Received>) -> Option<(Received, bool)> {
        let mut backlog = self.lent_mut().backlog.take().expect("there is a backlog");
        let copy = received.map(|received| {
            let is_full = backlog.free_cells().next().is_none();
            backlog.release(is_full.into());
            let Datagram { captured, sent_len } = self.datagram(received);
            let cell = backlog.free_cells().next().expect("a cell is free");
            let len = captured.len().min(cell.len());
            cell[..len].copy_from_slice(&captured[..len]);
            let datagram = Datagram { captured: &cell[..len], sent_len };
            let copy = Received::new(*received.flow(), datagram, self.input_regions + 1);
            backlog.lend(1);
            (copy, is_full)
        });
        self.backlog_len += usize::from(matches!(copy, Some((_, false))));
        let lent = self.lent_mut();
        lent.backlog = Some(backlog);
        lent.input.release(1);
        copy
    }

    /// How many payloads can be held.
    pub fn hold_cells(&self) -> usize {
        MAX_HELD_PACKETS.min(self.lent().hold.len() / self.hold_stride)
    }

    /// Whether a payload of this length fits a cell.
    #[inline]
    pub fn check_len(&self, len: usize) -> Result<(), Reject> {
        if len <= self.hold_stride { Ok(()) } else { Err(Reject::BadLength) }
    }

    /// Copies these bytes of a packet to a cell of the hold.
    pub fn hold(&mut self, cell: usize, received: &Received, bytes: Range<usize>) {
        let payload = &self.datagram(received).captured[bytes];
        assert!(
            !self.hold_is_read && cell < self.hold_cells() && payload.len() <= self.hold_stride
        );
        // SAFETY: the cell lies in the hold, apart from any packet, and no command reads the hold.
        unsafe {
            let place = self.lent().hold.as_mut_ptr().add(cell * self.hold_stride);
            place.copy_from_nonoverlapping(payload.as_ptr(), payload.len());
        }
    }

    /// The payload in a cell of the hold, for the next round, and the distance between cells.
    pub fn held(&mut self, cell: usize) -> (Payload, usize) {
        self.hold_is_read = true;
        let address = self.lent().hold.as_ptr().addr() + cell * self.hold_stride;
        (Payload { region: self.input_regions, address }, self.hold_stride)
    }

    /// Sets the bytes that fill the holes of an image.
    pub fn set_fill_value(&mut self, bytes: [u8; UNIT]) -> Result<(), Error> {
        Ok(self.fill_value.copy_from(&[bytemuck::cast(bytes)])?)
    }

    /// Gives back the packets that the GPU has read. Returns whether another round may start.
    pub fn release_finished(&mut self) -> bool {
        while let Some(&packets) = self.rounds.front()
            && self.tokens[self.oldest].iter().all(Buffer::is_idle)
        {
            self.lent_mut().input.release(packets);
            self.rounds.pop_front();
            self.oldest = (self.oldest + 1) % ROUNDS;
        }
        self.hold_is_read &= !self.rounds.is_empty();
        self.rounds.len() < ROUNDS && !self.hold_is_read
    }

    /// Waits for the GPU to finish a round, and returns whether it had one.
    pub fn wait_for_oldest_round(&self) -> Result<bool, Error> {
        if self.rounds.is_empty() {
            return Ok(false);
        }
        self.tokens[self.oldest].iter().try_for_each(Buffer::wait)?;
        Ok(true)
    }

    /// Makes the next `packets` received ones a round.
    pub fn start_round(&mut self, packets: usize) -> Round<'_> {
        assert!(self.rounds.len() < ROUNDS, "no room for a round");
        let copies = packets.min(self.backlog_len);
        self.backlog_len -= copies;
        let set = (self.oldest + self.rounds.len()) % ROUNDS;
        self.rounds.push_back(packets - copies);
        Round {
            tokens: &self.tokens[set],
            regions: &self.lent().regions,
            fill_value: &self.fill_value,
        }
    }
}

impl Drop for PacketMemory {
    fn drop(&mut self) {
        let is_free = |token: &Buffer<u16>| token.wait().is_ok() || token.is_idle();
        if !self.tokens.iter().flatten().all(is_free) {
            // A handler that never ends may still read the packets.
            std::mem::forget(self.lent.take());
        }
    }
}

/// Makes handles on the payloads of one round.
pub(super) struct Round<'a> {
    tokens: &'a [Buffer<u16>],
    regions: &'a [(Range<usize>, Registration)],
    fill_value: &'a Buffer<Pixels>,
}

impl<'a> Round<'a> {
    /// A handle on the whole [`Pixels`] around `bytes` from `first` on, for a command on `queue`,
    /// and the bytes in it before `first`. They must be payloads of this round, and what lies
    /// between neighbouring ones.
    #[inline]
    pub fn packets(&self, queue: usize, first: Payload, bytes: usize) -> (In<'a, u16>, u8) {
        let (region, registration) = &self.regions[first.region];
        let skip = first.address % UNIT;
        let (start, len) = (first.address - skip, (skip + bytes).next_multiple_of(UNIT));
        assert!(
            region.start <= start && start + len <= region.end,
            "a payload lies in its input's memory"
        );
        let address = registration.address() + (start - region.start) as u64;
        // SAFETY: the bytes are registered and aligned. They are left alone until they are released,
        // which is once the token shows that every command with this handle has finished.
        (unsafe { foreign::read_with_token(address, len / 2, &self.tokens[queue]) }, skip as u8)
    }

    /// A handle on the bytes that fill holes.
    pub fn fill_value(&self) -> Result<In<'a, u16>, sentinel_host::Error> {
        Ok(self.fill_value.slice(..).cast()?.read())
    }
}
