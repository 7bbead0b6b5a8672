//! Takes each packet through its format and the assembler, to the placer.

use sentinel_host::Table;

use super::packet_memory::Payload;
use super::{BATCH, Pipeline};
use crate::assembly::{Arrival, Slot, Verdict};
use crate::input::{Packet, Progress, Received};
use crate::slots::{Lease, SlotPool};
use crate::wire::Reject;

/// The slots of the images that are being assembled.
pub(super) struct OpenSlots {
    pub pool: SlotPool,
    /// By index.
    pub leases: Box<[Option<Lease>]>,
    /// Whether a packet waits for one.
    pub is_starved: bool,
}

impl OpenSlots {
    fn take(&mut self, number: u64, may_wait: bool) -> Slot {
        let lease = (self.pool.free() > 0).then(|| self.pool.take(number)).flatten();
        self.is_starved = lease.is_none() && may_wait;
        match lease {
            Some(lease) => Slot::Taken(self.leases[lease.index()].insert(lease).index()),
            None if may_wait => Slot::Later,
            None => Slot::None,
        }
    }
}

impl<T: Table> Pipeline<T> {
    /// Judges packets from the input until a round is full, and returns how many.
    pub(super) fn judge_arrivals(&mut self, may_wait: bool) -> usize {
        let (mut judged, mut may_have_more) = (0, true);
        loop {
            while let Some(&packet) = self.waiting.front() {
                match self.judge(&packet, may_wait) {
                    0 => return judged,
                    count => judged += self.waiting.drain(..count).len(),
                }
            }
            if !may_have_more || judged >= self.round_packets || self.has_input_ended() {
                return judged;
            }
            self.progress =
                self.packets.receive(&mut self.waiting, BATCH).unwrap_or_else(|error| {
                    self.failure = Some(error);
                    Progress::Ended
                });
            may_have_more = self.waiting.len() >= BATCH;
        }
    }

    /// Judges the first packet that waits. Returns how many that has dealt with.
    #[inline(always)]
    fn judge(&mut self, packet: &Packet, may_wait: bool) -> usize {
        let received = match &packet.datagram {
            Ok(received) => received,
            Err(cause) => {
                self.assembler.refuse(None, *cause);
                self.diagnosis.note_frame(*cause, &*self.format);
                return 1;
            }
        };
        let datagram = self.packets.datagram(received);
        let parsed = self.format.parse(datagram).and_then(|piece| {
            let end = piece.header as usize + piece.len as usize;
            self.packets.check_len(piece.len as usize)?;
            if end <= datagram.captured.len() { Ok(piece) } else { Err(Reject::Truncated) }
        });
        let piece = match parsed {
            Ok(piece) => piece,
            Err(cause) => {
                let cause = self.assembler.refuse(Some(received.flow()), cause);
                self.note_refused(cause, received);
                return 1;
            }
        };
        let arrival = Arrival {
            flow: *received.flow(),
            piece,
            time: packet.time,
            arrival_ns: packet.arrival_ns,
        };
        let start = piece.header as usize;
        match self.assembler.offer(&arrival, |number| self.slots.take(number, may_wait)) {
            Verdict::Place(placement) => {
                let payload =
                    Payload { region: received.region(), address: received.address() + start };
                let run = self.placer.add(placement, &piece, payload, self.packets.stride());
                self.diagnosis.note_accepted();
                if let Some(run) = run.filter(|_| !placement.replaces) {
                    return 1 + self.place_train(&arrival, received, run);
                }
            }
            Verdict::Hold(cell) => {
                self.packets.hold(cell, received, start..start + piece.len as usize);
                self.diagnosis.note_accepted();
            }
            Verdict::Refuse(cause) => self.note_refused(cause, received),
            Verdict::Wait => return 0,
        }
        1
    }

    /// Adds to its run the packets that go on from the first that waits, in the image and in memory,
    /// and returns how many. Nearly all packets are such, and take a fraction of the time to judge one.
    #[inline(never)]
    fn place_train(&mut self, first: &Arrival, place: &Received, run: usize) -> usize {
        let Some((until, image_end)) = self.assembler.may_extend(first) else {
            return 0;
        };
        let (mut expected, stride) = (first.piece, self.packets.stride());
        let fitting = ((image_end - expected.offset) / expected.len - 1) as usize;
        let (mut count, mut time, mut address) = (0, first.time, place.address());
        for packet in self.waiting.iter().skip(1).take(fitting.min(self.placer.room(run, stride))) {
            let Ok(received) = &packet.datagram else { break };
            expected.offset += expected.len;
            address += stride;
            if (received.region(), received.address()) != (place.region(), address)
                || *received.flow() != first.flow
                || packet.time > until
                || !self.format.is_piece(self.packets.datagram(received), &expected)
            {
                break;
            }
            (count, time) = (count + 1, packet.time);
        }
        self.placer.extend(run, count, stride);
        self.assembler.extend(first, count, time);
        count as usize
    }

    fn note_refused(&mut self, cause: Reject, received: &Received) {
        if cause != Reject::NoPixels {
            let datagram = self.packets.datagram(received);
            self.diagnosis.note_datagram(Some(cause), received.flow(), datagram, &*self.format);
        }
    }

    /// Judges the packets that the assembler has held and now wants, and returns how many.
    pub(super) fn judge_held(&mut self, may_wait: bool) -> usize {
        let mut judged = 0;
        while let Some((cell, piece, verdict)) =
            self.assembler.next_held(|number| self.slots.take(number, may_wait))
            && verdict != Verdict::Wait
        {
            if let Verdict::Place(placement) = verdict {
                let (payload, stride) = self.packets.held(cell);
                self.placer.add(placement, &piece, payload, stride);
            }
            judged += 1;
        }
        judged
    }
}
