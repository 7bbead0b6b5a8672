//! The frames of a pcap or pcapng file.
//!
//! It reads only the fields that lead to frames, so that nothing else in a file can make it fail.

use std::path::Path;

use super::feed::{Feed, Supply};
use crate::Error;
use crate::wire::Link;

/// A captured frame.
pub(super) struct Record<'a> {
    /// Nanoseconds since 1970, if the capture says.
    pub stamp: Option<u64>,
    pub link: u16,
    pub bytes: &'a [u8],
}

/// What the next part of a capture was.
pub(super) enum Step<'a> {
    Frame(Record<'a>),
    /// A part that holds no frame.
    Other,
    /// A pipe has nothing more for now.
    Starved,
    End,
    /// The file ends in the middle of a record.
    CutOff,
}

/// Where frames were captured.
#[derive(Clone, Copy)]
struct Interface {
    link: u16,
    ticks_per_second: u128,
    offset_seconds: i64,
}

impl Interface {
    fn stamp(&self, ticks: u64) -> u64 {
        let nanos = match self.ticks_per_second {
            1_000_000_000 => ticks,
            other => (u128::from(ticks) * 1_000_000_000 / other) as u64,
        };
        nanos.saturating_add_signed(self.offset_seconds.saturating_mul(1_000_000_000))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Unknown,
    Pcap { nanos_per_tick: u64, link: u16 },
    PcapNg,
}

pub(super) struct Capture {
    feed: Feed,
    kind: Kind,
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

const SECTION: u32 = 0x0a0d_0d0a;
const PCAP_HEADER_BYTES: usize = 24;
const RECORD_HEADER_BYTES: usize = 16;
/// A block's type and length, and its length again.
const EMPTY_BLOCK_BYTES: usize = 12;
/// Wireshark's own limit.
const MAX_RECORD_BYTES: usize = 128 << 20;
/// The largest frame of a network that carries IP, with offload.
const MAX_FRAME_BYTES: usize = 1 << 20;

impl Capture {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let feed = Feed::open(path)?;
        let mut capture =
            Self { feed, kind: Kind::Unknown, is_big_endian: false, interfaces: Vec::new() };
        capture.identify()?;
        Ok(capture)
    }

    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    pub fn next(&mut self) -> Result<Step<'_>, Error> {
        match self.kind {
            Kind::Unknown => Ok(if self.identify()? { Step::Other } else { Step::Starved }),
            Kind::Pcap { nanos_per_tick, link } => self.next_record(nanos_per_tick, link),
            Kind::PcapNg => self.next_block(),
        }
    }

    pub fn error(&self, problem: String) -> Error {
        Error::Capture { path: self.feed.path().into(), problem }
    }

    fn damage(&self, sign: &str) -> Error {
        self.error(format!("it is damaged at byte {}: {sign}", self.feed.position()))
    }

    /// Reads the file's header, and returns whether it was there yet.
    fn identify(&mut self) -> Result<bool, Error> {
        let supply = self.feed.want(PCAP_HEADER_BYTES)?;
        let (nanos_per_tick, is_big_endian) = match (supply, self.feed.bytes()) {
            (Supply::Starved, _) => return Ok(false),
            (Supply::Enough, [0x0a, 0x0d, 0x0d, 0x0a, ..]) => {
                self.kind = Kind::PcapNg;
                return Ok(true);
            }
            (Supply::Enough, [0xd4, 0xc3, 0xb2, 0xa1, ..]) => (1000, false),
            (Supply::Enough, [0xa1, 0xb2, 0xc3, 0xd4, ..]) => (1000, true),
            (Supply::Enough, [0x4d, 0x3c, 0xb2, 0xa1, ..]) => (1, false),
            (Supply::Enough, [0xa1, 0xb2, 0x3c, 0x4d, ..]) => (1, true),
            (_, start) => {
                let hint = match start {
                    [] => ": it is empty",
                    [0x1f, 0x8b, ..] => ": it is compressed; unpack it with gunzip",
                    [0xfd, b'7', b'z', ..] => ": it is compressed; unpack it with unxz",
                    [0x28, 0xb5, 0x2f, 0xfd, ..] => ": it is compressed; unpack it with unzstd",
                    _ => "",
                };
                return Err(Error::NotACapture { path: self.feed.path().into(), hint });
            }
        };
        self.is_big_endian = is_big_endian;
        // The high bits say whether frames end in a checksum.
        self.kind = Kind::Pcap { nanos_per_tick, link: self.word(20) as u16 };
        self.feed.take(PCAP_HEADER_BYTES);
        Ok(true)
    }

    /// The step to give if fewer than `len` bytes are left.
    fn lacks(&mut self, len: usize) -> Result<Option<Step<'static>>, Error> {
        Ok(match self.feed.want(len)? {
            Supply::Enough => None,
            Supply::Starved => Some(Step::Starved),
            Supply::Ended if self.feed.bytes().is_empty() => Some(Step::End),
            Supply::Ended => Some(Step::CutOff),
        })
    }

    fn next_record(&mut self, nanos_per_tick: u64, link: u16) -> Result<Step<'_>, Error> {
        if let Some(step) = self.lacks(RECORD_HEADER_BYTES)? {
            return Ok(step);
        }
        let [seconds, ticks, len, sent_len] = [0, 4, 8, 12].map(|offset| self.word(offset));
        if len as usize > MAX_FRAME_BYTES {
            return Err(self.damage("a record claims more than 1 MiB"));
        }
        let nanos = u64::from(ticks) * nanos_per_tick;
        match self.lacks(RECORD_HEADER_BYTES + len as usize)? {
            Some(Step::CutOff) if len > sent_len || nanos >= 1_000_000_000 => {
                Err(self.damage("a record's header is impossible"))
            }
            Some(step) => Ok(step),
            None => {
                let bytes =
                    &self.feed.take(RECORD_HEADER_BYTES + len as usize)[RECORD_HEADER_BYTES..];
                let stamp = Some(u64::from(seconds) * 1_000_000_000 + nanos);
                Ok(Step::Frame(Record { stamp, link, bytes }))
            }
        }
    }

    fn next_block(&mut self) -> Result<Step<'_>, Error> {
        if let Some(step) = self.lacks(EMPTY_BLOCK_BYTES)? {
            return Ok(step);
        }
        if self.word(0) == SECTION {
            self.is_big_endian = self.feed.bytes()[8] == 0x1a;
            self.interfaces.clear();
        }
        let (kind, len) = (self.word(0), (self.word(4) as usize).next_multiple_of(4));
        if !(EMPTY_BLOCK_BYTES..=MAX_RECORD_BYTES).contains(&len) {
            return Err(self.damage("a block's length is impossible"));
        }
        match self.lacks(len)? {
            Some(Step::CutOff) if self.ends_with_a_block() => {
                return Err(self.damage("a block's length runs past the blocks after it"));
            }
            Some(step) => return Ok(step),
            None if (self.word(len - 4) as usize).next_multiple_of(4) != len => {
                return Err(self.damage("a block's two lengths differ"));
            }
            None => {}
        }
        let end = len - 4;
        let ticks = || u64::from(self.word(12)) << 32 | u64::from(self.word(16));
        let (interface, ticks, start, frame_len) = match (kind, end) {
            // Enhanced, obsolete and simple packets.
            (6, 28..) => (self.word(8), Some(ticks()), 28, self.word(20) as usize),
            (2, 28..) => (self.short(8).into(), Some(ticks()), 28, self.word(20) as usize),
            (3, 12..) => (0, None, 12, (self.word(8) as usize).min(end - 12)),
            (1, 16..) => {
                self.interfaces.push(self.interface(end));
                (0, None, 0, 0)
            }
            (1 | 2 | 3 | 6, _) => return Err(self.damage("a block is too short for its type")),
            _ => (0, None, 0, 0),
        };
        if start == 0 {
            self.feed.take(len);
            return Ok(Step::Other);
        }
        let interface =
            self.interfaces.get(interface as usize).filter(|_| start + frame_len <= end);
        let interface = *interface.ok_or_else(|| self.damage("a packet's header is impossible"))?;
        Ok(Step::Frame(Record {
            stamp: ticks.map(|ticks| interface.stamp(ticks)),
            link: interface.link,
            bytes: &self.feed.take(len)[start..start + frame_len],
        }))
    }

    /// Reads the description whose options stop at `end`.
    fn interface(&self, end: usize) -> Interface {
        const RESOLUTION: u16 = 9;
        const OFFSET: u16 = 14;
        let mut found =
            Interface { link: self.short(8), ticks_per_second: 1_000_000, offset_seconds: 0 };
        let mut option = 16;
        while option + 4 <= end && self.short(option) != 0 {
            let (value, len) = (option + 4, usize::from(self.short(option + 2)));
            match (self.short(option), self.feed.bytes()[..end].get(value..value + len)) {
                (RESOLUTION, Some(&[power @ 0x80..=0xff])) => {
                    found.ticks_per_second = 1 << (power & 0x7f)
                }
                (RESOLUTION, Some(&[power])) => {
                    found.ticks_per_second = 10_u128.saturating_pow(power.into())
                }
                (OFFSET, Some(&[_, _, _, _, _, _, _, _])) => {
                    found.offset_seconds = i64::from_le_bytes(self.little_endian(value));
                }
                _ => {}
            }
            option = value + len.next_multiple_of(4);
        }
        found
    }

    /// Whether what is left ends with a sound length of a block, as no file that was cut off does.
    fn ends_with_a_block(&self) -> bool {
        let left = self.feed.bytes().len();
        let len = self.word(left - 4) as usize;
        len == left
            || (EMPTY_BLOCK_BYTES..left).contains(&len) && self.word(left - len + 4) as usize == len
    }

    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.little_endian(offset))
    }

    fn short(&self, offset: usize) -> u16 {
        u16::from_le_bytes(self.little_endian(offset))
    }

    fn little_endian<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes =
            *self.feed.bytes()[offset..].first_chunk().expect("the field has been read");
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }
}

/// The framing of the link types that carry IP on the hosts that tcpdump and Wireshark run on.
pub(super) fn framing(link: u16) -> Option<Link> {
    use pcap_file::DataLink;
    match DataLink::from(u32::from(link)) {
        DataLink::ETHERNET => Some(Link::ETHERNET),
        DataLink::LINUX_SLL => Some(Link::Typed { type_offset: 14, len: 16 }),
        DataLink::LINUX_SLL2 => Some(Link::Typed { type_offset: 0, len: 20 }),
        DataLink::NULL | DataLink::LOOP => Some(Link::Opaque(4)),
        // Older files number raw IP as their system did.
        DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => {
            Some(Link::Opaque(0))
        }
        _ => None,
    }
}
