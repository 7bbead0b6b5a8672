use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::arena::Arena;
use super::{Fragment, Input, PREFETCH_PACKETS, Packet, Progress, check_buffer, prefetch};
use crate::wire::{Datagram, Header, Link, MacAddress, Route};
use crate::{Error, Geometry, pattern};

/// The test pattern as Ethernet frames that already lie in memory, to measure what comes after
/// the network.
///
/// The frames are used round and round. Each gets its header and sequence stamp anew, and is then
/// checked as one from the network would be.
pub struct Generated {
    geometry: Geometry,
    arena: Arena,
    route: Route,
    /// The next packet's image and fragment.
    next: (u64, usize),
    end: u64,
    gate: Option<Arc<AtomicU64>>,
}

impl Generated {
    const EPOCH: u64 = 1;
    /// Ethernet, IPv4 and UDP.
    const FRAMING_BYTES: usize = 14 + 20 + 8;

    /// Fills about `buffer_bytes` with frames, but at least one period of the pattern, and yields
    /// `images` images from them; with `None`, until it is closed.
    pub fn new(
        geometry: &Geometry,
        buffer_bytes: usize,
        images: Option<u64>,
    ) -> Result<Self, Error> {
        check_buffer(buffer_bytes)?;
        let fragments = geometry.fragments_per_image();
        let period = pattern::PERIOD as usize * fragments;
        let periods = (buffer_bytes / Arena::cell_bytes(geometry) / period).max(1);
        let mut arena = Arena::new(geometry, periods * period)?;
        let route = Route::default();

        let mut cells: Vec<_> = arena.free_frames(Self::FRAMING_BYTES).collect();
        let (first, later) = cells.split_at_mut(period);
        for (number, cell) in first.iter_mut().enumerate() {
            let bytes = geometry.fragment(number % fragments);
            let (framing, datagram) = cell.split_at_mut(Self::FRAMING_BYTES);
            framing.copy_from_slice(
                &route.headers(MacAddress::default(), Header::BYTES + bytes.len()),
            );
            pattern::fill(
                (number / fragments) as u64,
                bytes.start / 2,
                &mut datagram[Header::BYTES..],
            );
        }
        for (cell, original) in later.iter_mut().zip(first.iter().cycle()) {
            cell.copy_from_slice(original);
        }
        Ok(Self {
            geometry: *geometry,
            arena,
            route,
            next: (0, 0),
            end: images.unwrap_or(u64::MAX),
            gate: None,
        })
    }

    /// Holds packets back, so that the caller decides when each arrives. The number that this
    /// returns is how many have, in all; it starts at zero.
    pub fn gate(&mut self) -> Arc<AtomicU64> {
        Arc::clone(self.gate.get_or_insert_default())
    }
}

// SAFETY: payloads lie in the arena, which keeps each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl Input for Generated {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.arena.memory()
    }

    fn stride(&self) -> usize {
        self.arena.stride
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        let yielded = self.next.0 * self.geometry.fragments_per_image() as u64 + self.next.1 as u64;
        let arrived = self.gate.as_ref().map_or(u64::MAX, |gate| gate.load(Ordering::Relaxed));
        let (before, limit) = (packets.len(), limit.min(arrived.saturating_sub(yielded) as usize));
        let stride = self.stride();
        for frame in self.arena.free_frames(Self::FRAMING_BYTES).take(limit) {
            let (image, fragment) = self.next;
            if image == self.end {
                break;
            }
            let ahead = frame.as_ptr().wrapping_add(PREFETCH_PACKETS * stride);
            [0, 64, Self::FRAMING_BYTES + Header::BYTES]
                .iter()
                .for_each(|&offset| prefetch(ahead.wrapping_add(offset)));
            let bytes = self.geometry.fragment(fragment);
            let (header, pixels) = frame[Self::FRAMING_BYTES..].split_at_mut(Header::BYTES);
            header.copy_from_slice(
                &Header::new(&self.geometry, Self::EPOCH, image, fragment).to_bytes(),
            );
            let stamp_bytes =
                (2 * pattern::STAMP_PIXELS).saturating_sub(bytes.start).min(bytes.len());
            pattern::fill(image, bytes.start / 2, &mut pixels[..stamp_bytes]);

            let datagram = Datagram::in_frame(frame, Link::ETHERNET, self.route.to.port());
            packets.push_back(Packet {
                time: Duration::ZERO,
                fragment: datagram.and_then(|datagram| Fragment::parse(datagram, 0)),
            });
            let is_last = fragment + 1 == self.geometry.fragments_per_image();
            self.next = if is_last { (image + 1, 0) } else { (image, fragment + 1) };
        }
        self.arena.lend(packets.len() - before);
        Ok(if self.next.0 == self.end {
            Progress::Ended
        } else {
            Progress::Drained(Duration::ZERO)
        })
    }

    fn release(&mut self, count: usize) {
        self.arena.release(count);
    }

    /// Ends the stream after the image that has been begun.
    fn close(&mut self) -> Result<(), Error> {
        let (image, fragment) = self.next;
        self.end = image + u64::from(fragment > 0);
        Ok(())
    }
}
