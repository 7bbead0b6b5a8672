//! GigE Vision's streaming protocol. A frame is a leader, payloads numbered from 1, and a trailer.

use std::collections::BTreeMap;
use std::fmt;

use super::{Cut, Format, Kind, Layout, PacketSize, Piece, Stamp, field, require, start_of};
use crate::wire::{Datagram, Reject};
use crate::{Encoding, Error, Geometry, PixelType};

const SHORT_BYTES: usize = 8;
const EXTENDED_BYTES: usize = 20;
const LEADER_BYTES: usize = 36;
/// A short id goes from 65535 to 1.
const SHORT_IDS: u64 = u16::MAX as u64;

const LEADER: u8 = 1;
const TRAILER: u8 = 2;
const PAYLOAD: u8 = 3;
const EXTENDED: u8 = 0x80;
const STATUS_RESENT: u16 = 0x0100;
const STATUS_ERROR: u16 = 0x8000;
const FLAG_RESENT: u8 = 1;
const IMAGE: u16 = 1;
const WITH_CHUNKS: u16 = 0x4000;

/// GenICam's pixel formats, the one that a source sends first.
const PIXEL_FORMATS: [(Encoding, &[u32]); 6] = [
    (
        Encoding::Plain(PixelType::U8),
        &[0x0108_0001, 0x0108_0008, 0x0108_0009, 0x0108_000a, 0x0108_000b, 0x0108_0116],
    ),
    (
        Encoding::Plain(PixelType::U16),
        &[
            0x0110_0007,
            0x0110_0003,
            0x0110_0005,
            0x0110_0025,
            0x0110_000c,
            0x0110_000d,
            0x0110_000e,
            0x0110_000f,
            0x0110_0010,
            0x0110_0011,
            0x0110_0012,
            0x0110_0013,
            0x0110_002e,
            0x0110_002f,
            0x0110_0030,
            0x0110_0031,
            0x0110_00b8,
            0x0110_0118,
        ],
    ),
    (Encoding::Plain(PixelType::U32), &[0x0120_011a, 0x0120_0111]),
    (Encoding::Plain(PixelType::F32), &[0x0120_011c, 0x0120_00bf]),
    (Encoding::Mono12p, &[0x010c_0047, 0x010c_0053, 0x010c_0055, 0x010c_0057, 0x010c_0059]),
    (Encoding::Mono12Packed, &[0x010c_0006, 0x010c_002a, 0x010c_002b, 0x010c_002c, 0x010c_002d]),
];
/// RGB8 and BGR8, whose rows are taken as three times as many `u8`.
const THREE_BYTES: [u32; 2] = [0x0218_0014, 0x0218_0015];

#[derive(Clone, Copy)]
struct Header {
    status: u16,
    kind: u8,
    frame: u64,
    packet: u32,
    len: usize,
}

impl Header {
    #[inline(always)]
    fn parse(datagram: Datagram<'_>) -> Result<Self, Reject> {
        let short = start_of::<SHORT_BYTES>(datagram)?;
        let (status, kind) = (u16::from_be_bytes(field(short, 0)), short[4] & !EXTENDED);
        require(matches!(kind, LEADER | TRAILER | PAYLOAD), Reject::BadMagic)?;
        let (frame, packet, len) = if short[4] & EXTENDED == 0 {
            let packet = u32::from_be_bytes(field(short, 4)) & 0x00ff_ffff;
            (u16::from_be_bytes(field(short, 2)).into(), packet, SHORT_BYTES)
        } else {
            let long = start_of::<EXTENDED_BYTES>(datagram)?;
            let packet = u32::from_be_bytes(field(long, 16));
            (u64::from_be_bytes(field(long, 8)), packet, EXTENDED_BYTES)
        };
        require((kind == LEADER) == (packet == 0), Reject::BadField)?;
        Ok(Self { status, kind, frame, packet, len })
    }
}

/// The header has no magic number, so this goes by its status, kind and index.
pub(super) fn is_gvsp(datagram: Datagram<'_>) -> bool {
    Header::parse(datagram).is_ok_and(|h| h.status & !STATUS_RESENT == 0 && h.packet < 1 << 20)
}

/// What a leader says of its image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Leader {
    payload_type: u16,
    pixel_format: u32,
    width: u32,
    height: u32,
    row_padding: u16,
    frame_padding: u16,
}

impl Leader {
    /// The leader, and the image's time.
    fn parse(datagram: Datagram<'_>, header: &Header) -> Result<(Self, u64), Reject> {
        require(datagram.sent_len >= header.len + 12, Reject::BadLength)?;
        require(datagram.captured.len() == datagram.sent_len, Reject::Truncated)?;
        // The leader of anything but an image may end after its time.
        let (mut bytes, body) = ([0; LEADER_BYTES], &datagram.captured[header.len..]);
        bytes.iter_mut().zip(body).for_each(|(place, byte)| *place = *byte);
        let short = |offset| u16::from_be_bytes(field(&bytes, offset));
        let long = |offset| u32::from_be_bytes(field(&bytes, offset));
        let leader = Self {
            payload_type: short(2),
            pixel_format: long(12),
            width: long(16),
            height: long(20),
            row_padding: short(32),
            frame_padding: short(34),
        };
        Ok((leader, u64::from_be_bytes(field(&bytes, 4))))
    }

    fn write(&self, time: u64, bytes: &mut [u8]) {
        bytes[2..4].copy_from_slice(&self.payload_type.to_be_bytes());
        bytes[4..12].copy_from_slice(&time.to_be_bytes());
        for (offset, value) in [(12, self.pixel_format), (16, self.width), (20, self.height)] {
            bytes[offset..offset + 4].copy_from_slice(&value.to_be_bytes());
        }
    }

    fn layout(&self) -> Result<Layout, Error> {
        let refuse = |problem| Err(Error::Unsupported(format!("the camera sends {problem}")));
        let Self { payload_type, pixel_format, row_padding, .. } = *self;
        if payload_type & !WITH_CHUNKS != IMAGE {
            return refuse(format!("payloads of type {payload_type:#06x}, not images"));
        }
        if row_padding != 0 {
            return refuse(format!(
                "{row_padding} bytes of padding after each row; set another width"
            ));
        }
        let known = PIXEL_FORMATS.iter().find(|(_, codes)| codes.contains(&pixel_format));
        let (encoding, channels) = match known {
            Some(&(encoding, _)) => (encoding, 1),
            None if THREE_BYTES.contains(&pixel_format) => (Encoding::Plain(PixelType::U8), 3),
            None => {
                return refuse(format!(
                    "pixel format {pixel_format:#010x}; set one such as Mono8, Mono12p or Mono16"
                ));
            }
        };
        let layout = Layout::new(channels * self.width as usize, self.height as usize, encoding);
        layout.check().map(|()| Layout { has_leaders: true, ..layout })
    }
}

/// The stream of a GigE Vision camera. Sentinel only listens: another program controls the camera.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gvsp {
    /// The bytes in each payload but a frame's last, or until that is known the most.
    step: usize,
    stream: Option<Stream>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stream {
    leader: Leader,
    layout: Layout,
    header_bytes: usize,
    image_bytes: usize,
    /// Where the payloads of a frame end at the latest. Padding and chunks follow the image.
    frame_bytes: usize,
}

impl Stream {
    fn new(leader: Leader, header_bytes: usize) -> Result<Self, Error> {
        let wrap = (header_bytes == SHORT_BYTES).then_some(SHORT_IDS);
        let layout = Layout { wrap, ..leader.layout()? };
        let frame_bytes = match leader.payload_type & WITH_CHUNKS {
            0 => layout.bytes() + usize::from(leader.frame_padding),
            _ => usize::MAX,
        };
        Ok(Self { leader, layout, header_bytes, image_bytes: layout.bytes(), frame_bytes })
    }
}

impl Default for Gvsp {
    /// Any camera whose packets fit the largest jumbo frames.
    fn default() -> Self {
        Self::up_to(9216)
    }
}

impl Gvsp {
    /// A leader is believed with this many of its payloads, or with all.
    const QUORUM: usize = 8;

    /// Any camera with at most this many bytes in a payload. Its first frame tells the rest.
    pub fn up_to(payload_bytes: usize) -> Self {
        Self { step: payload_bytes.min(Geometry::MAX_FRAGMENT_BYTES), stream: None }
    }

    /// A camera that is known beforehand, with `step` bytes in a full payload.
    pub fn new(
        (width, height): (usize, usize),
        encoding: Encoding,
        step: usize,
        extended_ids: bool,
    ) -> Result<Self, Error> {
        Layout::new(width, height, encoding).check()?;
        Geometry::check_fragment(step, encoding)?;
        let formats = PIXEL_FORMATS.iter().find(|(known, _)| *known == encoding);
        let leader = Leader {
            payload_type: IMAGE,
            pixel_format: formats.expect("each encoding has a pixel format").1[0],
            width: width as u32,
            height: height as u32,
            row_padding: 0,
            frame_padding: 0,
        };
        let stream = Stream::new(leader, if extended_ids { EXTENDED_BYTES } else { SHORT_BYTES })?;
        Ok(Self { step, stream: Some(stream) })
    }
}

impl Format for Gvsp {
    fn name(&self) -> &'static str {
        "gvsp"
    }

    fn packet_size(&self) -> PacketSize {
        let header = self.stream.map_or(SHORT_BYTES, |stream| stream.header_bytes);
        let spare = if self.stream.is_some() { 0 } else { EXTENDED_BYTES - SHORT_BYTES };
        PacketSize {
            header,
            payload: (self.step + spare).max(LEADER_BYTES),
            is_exact: self.stream.is_some(),
            // The low byte of the frame's id.
            counter: if header == SHORT_BYTES { 3 } else { 15 },
        }
    }

    fn layout(&self) -> Option<Layout> {
        Some(self.stream?.layout)
    }

    fn learn(&mut self, datagrams: &[Datagram<'_>]) -> Result<(), Error> {
        // For each frame, its latest leader and the length of each payload.
        let mut frames = BTreeMap::<_, (Option<Leader>, BTreeMap<u32, usize>)>::new();
        for &datagram in datagrams.iter().filter(|datagram| is_gvsp(**datagram)) {
            let Ok(header) = Header::parse(datagram) else { continue };
            let (leader, payloads) = frames.entry((header.frame, header.len)).or_default();
            match header.kind {
                LEADER => *leader = Leader::parse(datagram, &header).ok().map(|(found, _)| found),
                PAYLOAD => _ = payloads.insert(header.packet, datagram.sent_len - header.len),
                _ => continue,
            }
            let (Some(leader), Some((&first, &step))) = (*leader, payloads.first_key_value())
            else {
                continue;
            };
            // Offload joins neighbouring packets, and so leaves no two with consecutive numbers.
            let has_next = |number: &&u32| payloads.contains_key(&(**number + 1));
            let stream = Stream::new(leader, header.len);
            let bytes = || payloads.values().sum::<usize>();
            let is_whole = |stream: &Stream| {
                let is_joined = payloads.len() == 1 && step > stream.frame_bytes;
                first == 1
                    && !is_joined
                    && payloads.contains_key(&(payloads.len() as u32))
                    && bytes() >= stream.image_bytes
            };
            if stream.as_ref().is_ok_and(is_whole)
                || payloads.keys().filter(has_next).count() >= Self::QUORUM
            {
                let stream = stream?;
                Geometry::check_fragment(step, stream.layout.encoding)?;
                *self = Self { step, stream: Some(stream) };
                return Ok(());
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn parse(&self, datagram: Datagram<'_>) -> Result<Piece, Reject> {
        let (header, stream) = (Header::parse(datagram)?, self.stream.as_ref());
        require(header.status & STATUS_ERROR == 0, Reject::BadField)?;
        let stream =
            stream.filter(|s| s.header_bytes == header.len).ok_or(Reject::WrongGeometry)?;
        let is_flagged = header.len == EXTENDED_BYTES && datagram.captured[3] & FLAG_RESENT != 0;
        let is_resent = header.status == STATUS_RESENT || is_flagged;
        let piece =
            Piece { image: header.frame, header: header.len as u32, is_resent, ..Piece::default() };
        if header.kind == LEADER {
            let (leader, time) = Leader::parse(datagram, &header)?;
            let kind = if leader == stream.leader { Kind::Leader } else { Kind::WrongLeader };
            return Ok(Piece { kind, time: Some(time), ..piece });
        }
        require(header.kind == PAYLOAD, Reject::NoPixels)?;

        let (offset, len) =
            ((header.packet as usize - 1) * self.step, datagram.sent_len - header.len);
        let is_last = len < self.step && offset + len >= stream.image_bytes;
        require(
            (len == self.step || is_last) && offset < stream.frame_bytes,
            Reject::WrongGeometry,
        )?;
        // What lies past the image is padding, or chunks.
        require(offset < stream.image_bytes, Reject::NoPixels)?;
        Ok(Piece {
            offset: offset as u32,
            len: len.min(stream.image_bytes - offset) as u32,
            ..piece
        })
    }

    fn explain(&self, datagram: Datagram<'_>) -> String {
        let header = Header::parse(datagram).ok().filter(|header| header.kind == LEADER);
        let leader = header.and_then(|header| Some(Leader::parse(datagram, &header).ok()?.0));
        let found = match leader {
            _ if self.stream.is_none() => {
                let error = leader.and_then(|leader| leader.layout().err());
                return error.map_or("no leader came with its payloads".into(), |e| e.to_string());
            }
            Some(Leader { width, height, pixel_format, .. }) => {
                format!("images of {width} x {height} in pixel format {pixel_format:#010x}")
            }
            None => format!("a datagram of {} bytes that does not fit them", datagram.sent_len),
        };
        format!("it now has {found}; start again after changing a camera's image or packet size")
    }

    fn packets_per_image(&self) -> usize {
        self.stream.map_or(0, |stream| stream.image_bytes.div_ceil(self.step) + 2)
    }

    fn first_image(&self) -> u64 {
        1
    }

    #[inline(always)]
    fn write(&self, image: &Stamp, packet: usize, header: &mut [u8]) -> Cut {
        let stream = self.stream.as_ref().expect("only a known camera has packets");
        let start = packet.saturating_sub(1) * self.step;
        let (kind, body_bytes, bytes) = match packet {
            0 => (LEADER, LEADER_BYTES, 0..0),
            _ if start >= stream.image_bytes => (TRAILER, 8, 0..0),
            _ => (PAYLOAD, 0, start..stream.image_bytes.min(start + self.step)),
        };
        if stream.header_bytes == SHORT_BYTES {
            let id = (image.number + SHORT_IDS - 1) % SHORT_IDS + 1;
            let word = id << 32 | u64::from(kind) << 24 | packet as u64;
            header[..SHORT_BYTES].copy_from_slice(&word.to_be_bytes());
        } else {
            header[..8].copy_from_slice(&[0, 0, 0, 0, EXTENDED | kind, 0, 0, 0]);
            header[8..16].copy_from_slice(&image.number.to_be_bytes());
            header[16..20].copy_from_slice(&(packet as u32).to_be_bytes());
        }
        let body = &mut header[stream.header_bytes..][..body_bytes];
        if kind == LEADER {
            body.fill(0);
            stream.leader.write(image.time_ns, body);
        } else if kind == TRAILER {
            let word = u64::from(IMAGE) << 32 | u64::from(stream.leader.height);
            body.copy_from_slice(&word.to_be_bytes());
        }
        Cut { header: stream.header_bytes + body_bytes, bytes, second_port: false }
    }
}

impl fmt::Display for Gvsp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Layout { width, height, encoding, .. }) = self.layout() else {
            return f.write_str("a GigE Vision camera");
        };
        let (encoding, step) = (encoding.name(), self.step);
        write!(f, "{width} x {height} pixels of {encoding} in GigE Vision payloads of {step} bytes")
    }
}
