//! The UDP stream of PSI's SLS detectors.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Cut, Format, Layout, PacketSize, Piece, Stamp, require, start_of};
use crate::wire::{Datagram, Reject};
use crate::{Encoding, Error, PixelType};

/// The header as it is sent. Integers are little-endian, as on every host that Sentinel runs on.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    frame: u64,
    exposure: u32,
    /// The packet's index in this port's part of the frame.
    packet: u32,
    bunch: u64,
    /// The start of the exposure, in ticks of [`TICK_NS`].
    time: u64,
    module: u16,
    /// This part's place in a detector of many.
    row: u16,
    column: u16,
    particular: [u16; 4],
    detector: u8,
    version: u8,
}

const HEADER_BYTES: usize = size_of::<Header>();
const _: () = assert!(HEADER_BYTES == 48 && cfg!(target_endian = "little"));
const VERSION: u8 = 2;
const TICK_NS: u64 = 100;

impl Header {
    #[inline]
    fn parse(datagram: Datagram<'_>) -> Result<Self, Reject> {
        let header: Self = bytemuck::cast(*start_of::<HEADER_BYTES>(datagram)?);
        require(header.version == VERSION, Reject::BadVersion)?;
        Ok(header)
    }
}

/// The header has no magic number, so this goes by its version, type and index.
pub(super) fn is_sls(datagram: Datagram<'_>) -> bool {
    Header::parse(datagram).is_ok_and(|h| (1..=8).contains(&h.detector) && h.packet < 1024)
}

/// The SLS detectors that Sentinel knows. Their pixels are `u16`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detector {
    /// 1024 × 512 pixels, four rows to a packet.
    Jungfrau = 3,
    /// 400 × 400 pixels, eight rows to a packet.
    Moench = 5,
}

impl Detector {
    /// Every detector.
    pub const ALL: [Self; 2] = [Self::Jungfrau, Self::Moench];

    /// A module's width and height.
    pub const fn size(self) -> (usize, usize) {
        match self {
            Self::Jungfrau => (1024, 512),
            Self::Moench => (400, 400),
        }
    }

    const fn rows_per_packet(self) -> usize {
        match self {
            Self::Jungfrau => 4,
            Self::Moench => 8,
        }
    }

    const fn payload_bytes(self) -> usize {
        2 * self.size().0 * self.rows_per_packet()
    }

    const fn packets(self) -> usize {
        self.size().1 / self.rows_per_packet()
    }
}

/// The stream of one module of an SLS detector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sls {
    /// Which detector it is. With `None`, the first packets say.
    pub detector: Option<Detector>,
    /// Whether the module sends each half of a frame to a port of its own.
    pub two_ports: bool,
    /// The rows of a partial readout, which lie in the middle of the module.
    pub rows: Option<usize>,
    /// How far the frame number rises from one image to the next: the number of hosts that the
    /// detector deals its frames out to.
    pub frame_step: u64,
}

impl Default for Sls {
    /// Whole frames of any detector, on one port.
    fn default() -> Self {
        Self { detector: None, two_ports: false, rows: None, frame_step: 1 }
    }
}

impl Sls {
    /// This many packets of one detector are no strays.
    const QUORUM: usize = 8;

    /// Checks the rows against the detector, if that is known.
    pub fn checked(self) -> Result<Self, Error> {
        if let (Some(detector), Some(rows)) = (self.detector, self.rows) {
            let (unit, most) = (2 * detector.rows_per_packet(), detector.size().1);
            if !(1..=most).contains(&rows) || rows % unit != 0 {
                return Err(Error::Setting(format!(
                    "a {detector:?} reads out a multiple of {unit} rows up to {most}, not {rows}"
                )));
            }
        }
        Ok(self)
    }

    /// The packets of a whole frame that are read out.
    #[inline]
    fn read_out(&self, detector: Detector) -> Range<usize> {
        let middle = detector.packets() / 2;
        let half = self.rows.map_or(middle, |rows| rows / 2 / detector.rows_per_packet());
        middle - half.min(middle)..middle + half.min(middle)
    }
}

impl Format for Sls {
    fn name(&self) -> &'static str {
        "sls"
    }

    fn packet_size(&self) -> PacketSize {
        PacketSize {
            header: HEADER_BYTES,
            payload: self.detector.unwrap_or(Detector::Jungfrau).payload_bytes(),
            is_exact: self.detector.is_some(),
            counter: 0,
        }
    }

    fn layout(&self) -> Option<Layout> {
        let detector = self.detector?;
        let rows = self.read_out(detector).len() * detector.rows_per_packet();
        let layout = Layout::new(detector.size().0, rows, Encoding::Plain(PixelType::U16));
        Some(Layout { step: self.frame_step, has_lasting_epoch: true, ..layout })
    }

    fn learn(&mut self, datagrams: &[Datagram<'_>]) -> Result<(), Error> {
        let type_of = |datagram: &Datagram<'_>| {
            let header = Header::parse(*datagram).ok().filter(|_| is_sls(*datagram))?;
            Some((header.detector, datagram.sent_len - HEADER_BYTES))
        };
        let types: Vec<_> = datagrams.iter().filter_map(type_of).collect();
        let count = |wanted| types.iter().filter(|found| **found == wanted).count();
        for detector in Detector::ALL {
            let quorum = self.read_out(detector).len().clamp(2, Self::QUORUM);
            if count((detector as u8, detector.payload_bytes())) >= quorum {
                *self = Self { detector: Some(detector), ..*self }.checked()?;
                return Ok(());
            }
        }
        match types.last() {
            Some(&(code, bytes)) if count((code, bytes)) >= 8 * Self::QUORUM => {
                Err(Error::Unsupported(format!(
                    "the SLS detector has type {code} and payloads of {bytes} bytes; Sentinel knows \
                     Jungfrau (type 3, 8192 bytes) and Moench (type 5, 6400 bytes)"
                )))
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn parse(&self, datagram: Datagram<'_>) -> Result<Piece, Reject> {
        let header = Header::parse(datagram)?;
        let detector = self.detector.filter(|known| *known as u8 == header.detector);
        let detector = detector.ok_or(Reject::WrongGeometry)?;
        let len = detector.payload_bytes();
        require(datagram.sent_len == HEADER_BYTES + len, Reject::BadLength)?;

        // A module's halves are in neighbouring rows of the whole detector.
        let halves = u16::from(self.two_ports);
        let (row, half) = (header.row >> halves, usize::from(header.row & halves));
        let (per_port, read_out) = (detector.packets() >> halves, self.read_out(detector));
        let packet = half * per_port + header.packet as usize;
        require(
            (header.packet as usize) < per_port && read_out.contains(&packet),
            Reject::WrongGeometry,
        )?;
        let place = u64::from(row) << 32 | u64::from(header.column) << 16;
        Ok(Piece {
            // From 1, as those that can be chosen are.
            epoch: 1 + (place | u64::from(header.module)),
            image: header.frame,
            header: HEADER_BYTES as u32,
            offset: ((packet - read_out.start) * len) as u32,
            len: len as u32,
            time: Some(header.time.wrapping_mul(TICK_NS)),
            ..Piece::default()
        })
    }

    fn explain(&self, datagram: Datagram<'_>) -> String {
        let found = Header::parse(datagram).map(|Header { detector, packet, row, .. }| {
            format!("it has packet {packet} of row {row} from a detector of type {detector}; ")
        });
        let advice = match self.detector {
            Some(_) => "give --detector, --rows and the ports as the detector has them",
            None => "that is no Jungfrau or Moench, or too few of its packets came",
        };
        found.unwrap_or_default() + advice
    }

    fn packets_per_image(&self) -> usize {
        self.detector.map_or(0, |detector| self.read_out(detector).len())
    }

    fn first_image(&self) -> u64 {
        1
    }

    #[inline(always)]
    fn write(&self, image: &Stamp, packet: usize, header: &mut [u8]) -> Cut {
        let detector = self.detector.expect("only a known detector has packets");
        let (read_out, len) = (self.read_out(detector), detector.payload_bytes());
        // Two ports send side by side.
        let halves = usize::from(self.two_ports);
        let half = packet & halves;
        let index = half * read_out.len() / 2 + (packet >> halves);
        let fields = Header {
            frame: image.number,
            packet: (read_out.start + index - half * detector.packets() / 2) as u32,
            time: image.time_ns / TICK_NS,
            row: half as u16,
            detector: detector as u8,
            version: VERSION,
            ..Header::zeroed()
        };
        header[..HEADER_BYTES].copy_from_slice(bytemuck::bytes_of(&fields));
        Cut { header: HEADER_BYTES, bytes: index * len..(index + 1) * len, second_port: half == 1 }
    }
}

impl fmt::Display for Sls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = if self.two_ports { "two ports" } else { "one port" };
        match (self.detector, self.layout()) {
            (Some(detector), Some(layout)) => {
                write!(f, "{} from a {detector:?} on {ports}", layout.shape())
            }
            _ => write!(f, "an SLS detector on {ports}"),
        }
    }
}
