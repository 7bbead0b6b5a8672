use std::collections::VecDeque;
use std::path::Path;
use std::ptr::NonNull;
use std::time::Duration;

use pcap_file::DataLink;

use super::arena::Arena;
use super::capture::{Capture, Record, Step, framing};
use super::{Fragment, Input, Packet, Progress};
use crate::wire::{Datagram, Reject};
use crate::{Error, Geometry};

/// Packets from a pcap or pcapng file, as fast as they are taken and on the capture's clock.
pub struct Pcap {
    capture: Capture,
    arena: Arena,
    port: u16,
    /// The latest time so far. Captures of several queues step back a little now and then.
    clock: Duration,
    /// A link type that we cannot read, and whether a frame of another came too.
    unknown_link: Option<DataLink>,
    any_known_link: bool,
    closed: bool,
}

impl Pcap {
    /// Enough for the packets that the GPU has yet to read.
    const ARENA_BYTES: usize = 16 << 20;

    /// Opens a capture, which may be a pipe, to read the stream to UDP port `port`.
    pub fn open(geometry: &Geometry, path: &Path, port: u16) -> Result<Self, Error> {
        Ok(Self {
            capture: Capture::open(path)?,
            arena: Arena::new(geometry, Self::ARENA_BYTES / Arena::cell_bytes(geometry))?,
            port,
            clock: Duration::ZERO,
            unknown_link: None,
            any_known_link: false,
            closed: false,
        })
    }

    fn end(&self, progress: Progress) -> Result<Progress, Error> {
        match self.unknown_link {
            Some(link) if !self.any_known_link => Err(self.capture.error(format!(
                "its link type is {link:?}, not Ethernet, Linux cooked, loopback or raw IP"
            ))),
            _ => Ok(progress),
        }
    }
}

// SAFETY: payloads lie in the arena, which keeps each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl Input for Pcap {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.arena.memory()
    }

    fn stride(&self) -> usize {
        self.arena.stride
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        if self.closed {
            return Ok(Progress::Ended);
        }
        for _ in 0..limit {
            let Some(cell) = self.arena.free_cells().next() else {
                break;
            };
            let copy = |Record { time, link, bytes }: Record<'_>| {
                self.clock = self.clock.max(time);
                let Some(framing) = framing(link) else {
                    self.unknown_link = Some(link);
                    return Err(Reject::OtherTraffic);
                };
                self.any_known_link = true;
                let Datagram { captured, sent_len } =
                    Datagram::in_frame(bytes, framing, self.port)?;
                let len = captured.len().min(cell.len());
                cell[..len].copy_from_slice(&captured[..len]);
                Fragment::parse(Datagram { captured: &cell[..len], sent_len }, 0)
            };
            match self.capture.next(copy)? {
                Step::Frame(fragment) => {
                    packets.push_back(Packet { time: self.clock, fragment });
                    self.arena.lend(1);
                }
                Step::Other => {}
                Step::End => return self.end(Progress::Ended),
                Step::CutOff => return self.end(Progress::CutOff),
            }
        }
        Ok(Progress::Drained(self.clock))
    }

    fn release(&mut self, count: usize) {
        self.arena.release(count);
    }

    fn close(&mut self) -> Result<(), Error> {
        self.closed = true;
        Ok(())
    }
}
