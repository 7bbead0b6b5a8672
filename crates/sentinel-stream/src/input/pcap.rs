use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use pcap_file::DataLink;

use super::arena::Arena;
use super::capture::{Capture, Record, Step, framing};
use super::clock::CaptureClock;
use super::{Input, Packet, Progress, Received};
use crate::Error;
use crate::format::Format;
use crate::wire::{Checksum, Datagram, Ports, Reject};

/// Packets from a pcap or pcapng capture, as fast as they are taken and on the capture's clock.
pub struct Pcap {
    capture: Capture,
    arena: Arena,
    ports: Ports,
    /// Only the stream's ports move it.
    clock: CaptureClock,
    starved_since: Option<Instant>,
    /// What the capture has, until it has a packet for the stream's ports.
    other_traffic: Option<OtherTraffic>,
    closed_at: Option<Instant>,
}

#[derive(Default)]
struct OtherTraffic {
    frames: u64,
    /// The frames of link types that we cannot read, and the latest such type.
    unreadable: (u64, u16),
    bytes_by_port: BTreeMap<u16, usize>,
}

impl Pcap {
    /// A pipe that has been empty for this long is not just slow.
    const PAUSE: Duration = Duration::from_millis(250);

    /// Opens a capture, which may be a pipe or `-` for standard input, to read the stream to `ports`.
    pub fn open(format: &dyn Format, path: &Path, ports: impl Into<Ports>) -> Result<Self, Error> {
        Ok(Self {
            capture: Capture::open(path)?,
            arena: Arena::of_bytes(format.packet_size(), Arena::USUAL_BYTES)?,
            ports: ports.into(),
            clock: CaptureClock::default(),
            starved_since: None,
            other_traffic: Some(OtherTraffic::default()),
            closed_at: None,
        })
    }

    fn end(&self, progress: Progress) -> Result<Progress, Error> {
        let Some(other) = self.other_traffic.as_ref().filter(|other| other.frames > 0) else {
            return Ok(progress);
        };
        if let (frames, link) = other.unreadable
            && frames == other.frames
        {
            let link = DataLink::from(u32::from(link));
            return Err(self.capture.error(format!(
                "its link type is {link:?}, not Ethernet, Linux cooked, loopback or raw IP"
            )));
        }
        let mut ports = Vec::from_iter(&other.bytes_by_port);
        ports.sort_by_key(|(_, bytes)| Reverse(**bytes));
        let busiest = Vec::from_iter(ports.iter().take(3).map(|(port, _)| port.to_string()));
        let found = match &busiest[..] {
            [] => "none is UDP".into(),
            _ => format!("most of its UDP goes to port {}: choose with --port", busiest.join(", ")),
        };
        Err(Error::NoStream(format!(
            "the capture has no packet for {}; it has {} frames, and {found}",
            self.ports, other.frames
        )))
    }

    fn starve(&mut self) -> Progress {
        let is_paused = self.starved_since.get_or_insert_with(Instant::now).elapsed() > Self::PAUSE;
        if is_paused { Progress::Paused } else { Progress::Drained(self.clock.time) }
    }
}

impl OtherTraffic {
    fn note(&mut self, record: &Record<'_>, port: Option<u16>) {
        self.frames += 1;
        if framing(record.link).is_none() {
            self.unreadable = (self.unreadable.0 + 1, record.link);
        }
        if let Some(port) = port {
            *self.bytes_by_port.entry(port).or_default() += record.bytes.len();
        }
    }
}

// SAFETY: datagrams lie in the arena, which keeps each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl Input for Pcap {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.arena.memory()
    }

    fn stride(&self) -> usize {
        self.arena.stride
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        // What is in a pipe has arrived, but its writer may never stop.
        let is_pipe = self.capture.feed().is_pipe();
        if self.closed_at.is_some_and(|closed| !is_pipe || closed.elapsed() > Self::PAUSE) {
            return Ok(Progress::Ended);
        }
        // A leap of the clock is undone if the stream's next packet leaps back. Until then this
        // has the clock before it, and the index of the packet that made it.
        let mut leap: Option<(CaptureClock, usize)> = None;
        let end = packets.len() + limit;
        while packets.len() < end || leap.is_some() {
            let Some(cell) = self.arena.free_cells().next() else {
                break;
            };
            let record = match self.capture.next()? {
                Step::Frame(record) => record,
                Step::Other => continue,
                Step::Starved if self.closed_at.is_some() => return Ok(Progress::Ended),
                Step::Starved => return Ok(self.starve()),
                Step::End => return self.end(Progress::Ended),
                Step::CutOff => return self.end(Progress::CutOff),
            };
            let mut port = None;
            let found = framing(record.link).ok_or(Reject::OtherTraffic).and_then(|link| {
                let is_wanted = |found| self.ports.contains(*port.insert(found));
                Datagram::in_frame(record.bytes, link, Checksum::Unchecked, is_wanted)
            });
            if found == Err(Reject::OtherTraffic) {
                self.other_traffic.iter_mut().for_each(|other| other.note(&record, port));
            } else {
                (self.other_traffic, self.starved_since) = (None, None);
            }
            if let (Ok(_), Some(stamp)) = (found, record.stamp) {
                if let Some((before, index)) =
                    leap.take().filter(|_| self.clock.is_step_back(stamp))
                {
                    self.clock = before;
                    packets.range_mut(index..).for_each(|packet| packet.time = before.time);
                }
                let before = self.clock;
                leap = self.clock.advance(stamp).then_some((before, packets.len()));
            }
            let datagram = found.map(|(flow, Datagram { captured, sent_len })| {
                let len = captured.len().min(cell.len());
                cell[..len].copy_from_slice(&captured[..len]);
                Received::new(flow, Datagram { captured: &cell[..len], sent_len }, 0)
            });
            let arrival_ns = record.stamp.unwrap_or(0);
            packets.push_back(Packet { time: self.clock.time, arrival_ns, datagram });
            self.arena.lend(1);
        }
        Ok(Progress::Drained(self.clock.time))
    }

    fn release(&mut self, count: usize) {
        self.arena.release(count);
    }

    fn close(&mut self) -> Result<(), Error> {
        self.closed_at.get_or_insert_with(Instant::now);
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) {
        if self.capture.feed().is_pipe() {
            self.capture.feed().wait(timeout);
        }
    }
}
