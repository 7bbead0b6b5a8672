//! Packet memory for inputs that fill it themselves.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::PAYLOAD_ALIGN;
use crate::error::During;
use crate::wire::Header;
use crate::{Error, Geometry};

/// A circle of cells that each hold one datagram, with its payload aligned. Cells are lent and
/// released in order, and a lent one cannot be reached through the arena.
pub(super) struct Arena {
    map: MmapRaw,
    cells: usize,
    pub stride: usize,
    datagram_bytes: usize,
    /// The next cell to lend, and how many before it are lent.
    next: usize,
    lent: usize,
}

impl Arena {
    /// The bytes that one cell takes.
    pub fn cell_bytes(geometry: &Geometry) -> usize {
        PAYLOAD_ALIGN + geometry.fragment_bytes().next_multiple_of(PAYLOAD_ALIGN)
    }

    pub fn new(geometry: &Geometry, cells: usize) -> Result<Self, Error> {
        let stride = Self::cell_bytes(geometry);
        let bytes = (cells * stride).next_multiple_of(2 << 20);
        let map = MmapMut::map_anon(bytes).during(format!("map {bytes} bytes for packets"))?;
        // Huge pages spare the GPU's address translation; without them it is only slower.
        let _ = map.advise(Advice::HugePage);
        let datagram_bytes = Header::BYTES + geometry.fragment_bytes();
        Ok(Self { map: map.into(), cells, stride, datagram_bytes, next: 0, lent: 0 })
    }

    pub fn memory(&self) -> Vec<NonNull<[u8]>> {
        vec![super::region(&self.map)]
    }

    /// The cells that are not lent, in the order in which they will be.
    pub fn free_cells(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.free_frames(0)
    }

    /// The same cells, with `framing` more bytes in front for the headers below DQRI.
    pub fn free_frames(&mut self, framing: usize) -> impl Iterator<Item = &mut [u8]> {
        let start = (PAYLOAD_ALIGN - Header::BYTES).checked_sub(framing).expect("the headers fit");
        let order = (self.next..self.cells).chain(0..self.next).take(self.cells - self.lent);
        order.map(move |cell| {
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
        self.next = (self.next + count) % self.cells;
    }

    pub fn release(&mut self, count: usize) {
        self.lent = self.lent.checked_sub(count).expect("more packets released than received");
    }
}
