//! Packet memory for inputs that fill it themselves.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::PAYLOAD_ALIGN;
use crate::Error;
use crate::error::During;
use crate::format::PacketSize;

/// The Ethernet, IPv4 and UDP headers, for which each cell has room.
pub(super) const FRAMING_BYTES: usize = 14 + 20 + 8;

/// At least `bytes` of zeros, in whole huge pages.
pub(crate) fn map(bytes: usize) -> Result<MmapRaw, Error> {
    let bytes = bytes.next_multiple_of(2 << 20);
    let map = MmapMut::map_anon(bytes).during(format!("map {bytes} bytes for packets"))?;
    // Huge pages spare the GPU's address translation; without them it is only slower.
    let _ = map.advise(Advice::HugePage);
    Ok(map.into())
}

pub(crate) fn region(map: &MmapRaw) -> NonNull<[u8]> {
    let start = NonNull::new(map.as_mut_ptr()).expect("a mapping is not at address zero");
    NonNull::slice_from_raw_parts(start, map.len())
}

/// A circle of cells that each hold one datagram, with its payload aligned. Cells are lent and
/// released in order, and a lent one cannot be reached through the arena.
pub(crate) struct Arena {
    map: MmapRaw,
    cells: usize,
    pub stride: usize,
    /// Where a datagram starts in its cell, and its greatest length.
    start: usize,
    datagram_bytes: usize,
    /// The next cell to lend, and how many before it are lent.
    next: usize,
    lent: usize,
}

impl Arena {
    /// Enough for the packets that the GPU has yet to read.
    pub const USUAL_BYTES: usize = 16 << 20;

    /// The bytes that one cell takes.
    pub fn cell_bytes(size: PacketSize) -> usize {
        Self::payload_offset(size) + size.payload.next_multiple_of(PAYLOAD_ALIGN)
    }

    fn payload_offset(size: PacketSize) -> usize {
        (FRAMING_BYTES + size.header).next_multiple_of(PAYLOAD_ALIGN)
    }

    pub fn of_bytes(size: PacketSize, bytes: usize) -> Result<Self, Error> {
        size.check()?;
        Self::new(size, bytes / Self::cell_bytes(size))
    }

    pub fn new(size: PacketSize, cells: usize) -> Result<Self, Error> {
        let (stride, start) = (Self::cell_bytes(size), Self::payload_offset(size) - size.header);
        let (map, datagram_bytes) = (map(cells * stride)?, size.header + size.payload);
        Ok(Self { map, cells, stride, start, datagram_bytes, next: 0, lent: 0 })
    }

    pub fn memory(&self) -> Vec<NonNull<[u8]>> {
        vec![region(&self.map)]
    }

    /// The cells that are not lent, in the order in which they will be.
    pub fn free_cells(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.free_frames(0)
    }

    /// The same cells, with `framing` more bytes in front for the headers below the format's.
    #[inline]
    pub fn free_frames(&mut self, framing: usize) -> impl Iterator<Item = &mut [u8]> {
        let start = self.start.checked_sub(framing).expect("the headers fit");
        (self.next..self.next + self.cells - self.lent).map(move |cell| {
            let cell = if cell < self.cells { cell } else { cell - self.cells };
            let offset = cell * self.stride + start;
            // SAFETY: the cell lies in the map, nobody reads it while it is not lent, and each
            // comes once while `self` is borrowed.
            unsafe {
                std::slice::from_raw_parts_mut(
                    self.map.as_mut_ptr().add(offset),
                    framing + self.datagram_bytes,
                )
            }
        })
    }

    /// Marks the first `count` free cells as lent.
    pub fn lend(&mut self, count: usize) {
        assert!(self.lent + count <= self.cells, "more cells lent than are free");
        self.lent += count;
        self.next += count;
        if self.next >= self.cells {
            self.next -= self.cells;
        }
    }

    pub fn release(&mut self, count: usize) {
        self.lent = self.lent.checked_sub(count).expect("more packets released than received");
    }
}
