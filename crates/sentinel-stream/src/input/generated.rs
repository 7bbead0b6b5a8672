use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::arena::{Arena, FRAMING_BYTES};
use super::{Input, PREFETCH_PACKETS, Packet, Progress, Received, check_buffer, prefetch};
use crate::format::{Format, MAX_HEADER_BYTES, Stamp};
use crate::wire::{Checksum, Datagram, Link, MacAddress, Ports, Route};
use crate::{Error, Geometry, pattern};

/// The test pattern as Ethernet frames that already lie in memory, to measure what comes after
/// the network.
///
/// The frames are used round and round. Each gets its header and sequence stamp anew, and is then
/// checked as one from the network would be.
pub struct Generated<F = Geometry> {
    format: F,
    arena: Arena,
    ports: Ports,
    packets_per_image: usize,
    /// The next packet's image, and its index there.
    next: (u64, usize),
    /// The numbers of the first image, and of the one after the last.
    first: u64,
    end: u64,
    gate: Option<Arc<AtomicU64>>,
}

impl<F: Format + Clone> Generated<F> {
    /// Fills about `buffer_bytes` with frames, but at least one period of the pattern, and yields
    /// `images` images from them; with `None`, until it is closed.
    pub fn new(format: &F, buffer_bytes: usize, images: Option<u64>) -> Result<Self, Error> {
        check_buffer(buffer_bytes)?;
        let (packets_per_image, size) =
            (crate::format::packets_to_send(format)?, format.packet_size());
        let period = pattern::PERIOD as usize * packets_per_image;
        let periods = (buffer_bytes / Arena::cell_bytes(size) / period).max(1);
        let mut arena = Arena::new(size, periods * period)?;
        let (route, first) = (Route::default(), format.first_image());

        let mut cells: Vec<_> = arena.free_frames(FRAMING_BYTES).collect();
        let (originals, later) = cells.split_at_mut(period);
        for (index, cell) in originals.iter_mut().enumerate() {
            let image = stamp(first + (index / packets_per_image) as u64);
            let cut = format.write(&image, index % packets_per_image, &mut [0; MAX_HEADER_BYTES]);
            let (framing, datagram) = cell.split_at_mut(FRAMING_BYTES);
            let len = cut.header + cut.bytes.len();
            framing
                .copy_from_slice(&route.port(cut.second_port).headers(MacAddress::default(), len));
            pattern::fill_bytes(image.number, cut.bytes.start, &mut datagram[cut.header..len]);
        }
        for (cell, original) in later.iter_mut().zip(originals.iter().cycle()) {
            cell.copy_from_slice(original);
        }
        Ok(Self {
            format: format.clone(),
            arena,
            ports: Ports(route.to.port(), Some(route.port(true).to.port())),
            packets_per_image,
            next: (first, 0),
            first,
            end: images.map_or(u64::MAX, |images| images.saturating_add(first)),
            gate: None,
        })
    }

    /// Holds packets back, so that the caller decides when each arrives. The number that this
    /// returns is how many have, in all; it starts at zero.
    pub fn gate(&mut self) -> Arc<AtomicU64> {
        Arc::clone(self.gate.get_or_insert_default())
    }
}

fn stamp(number: u64) -> Stamp {
    Stamp { epoch: 1, number, time_ns: 0 }
}

// SAFETY: datagrams lie in the arena, which keeps each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl<F: Format> Input for Generated<F> {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.arena.memory()
    }

    fn stride(&self) -> usize {
        self.arena.stride
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        const STAMP_BYTES: usize = 2 * pattern::STAMP_PIXELS;
        let yielded =
            (self.next.0 - self.first) * self.packets_per_image as u64 + self.next.1 as u64;
        let arrived = self.gate.as_ref().map_or(u64::MAX, |gate| gate.load(Ordering::Relaxed));
        let (before, limit) = (packets.len(), limit.min(arrived.saturating_sub(yielded) as usize));
        let (stride, headers) = (self.stride(), FRAMING_BYTES + self.format.packet_size().header);
        let ((mut image, mut index), ports) = (self.next, self.ports);
        for frame in self.arena.free_frames(FRAMING_BYTES).take(limit) {
            if image == self.end {
                break;
            }
            let ahead = frame.as_ptr().wrapping_add(PREFETCH_PACKETS * stride);
            prefetch(ahead);
            prefetch(ahead.wrapping_add(headers - 1));
            let datagram = &mut frame[FRAMING_BYTES..];
            let cut = self.format.write(&stamp(image), index, datagram);
            if cut.bytes.start < STAMP_BYTES {
                let len = cut.bytes.len().min(STAMP_BYTES - cut.bytes.start);
                pattern::fill_bytes(image, cut.bytes.start, &mut datagram[cut.header..][..len]);
            }

            let is_wanted = |port| ports.contains(port);
            let datagram =
                Datagram::in_frame(frame, Link::ETHERNET, Checksum::Unchecked, is_wanted)
                    .map(|(flow, datagram)| Received::new(flow, datagram, 0));
            packets.push_back(Packet { time: 0, arrival_ns: 0, datagram });
            let is_last = index + 1 == self.packets_per_image;
            (image, index) = if is_last { (image + 1, 0) } else { (image, index + 1) };
        }
        self.next = (image, index);
        self.arena.lend(packets.len() - before);
        Ok(if self.next.0 == self.end { Progress::Ended } else { Progress::Drained(0) })
    }

    fn release(&mut self, count: usize) {
        self.arena.release(count);
    }

    /// Ends the stream after the image that has been begun.
    fn close(&mut self) -> Result<(), Error> {
        let (image, index) = self.next;
        self.end = image + u64::from(index > 0);
        Ok(())
    }
}
