//! The frames of a pcap or pcapng file.

use std::fs::File;
use std::io::{self, Chain, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapReader, PcapTsResolution};
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::wire::Link;
use crate::{Error, files};

/// The file with its first bytes put back, so that it need not be seekable.
type Stream = Chain<Cursor<Vec<u8>>, File>;

enum Reader {
    Pcap(PcapReader<Stream>),
    PcapNg(PcapNgReader<Stream>),
}

/// A captured frame.
pub(super) struct Record<'a> {
    /// Zero if the capture does not say.
    pub time: Duration,
    pub link: DataLink,
    pub bytes: &'a [u8],
}

/// What the next part of a capture was.
pub(super) enum Step<T> {
    Frame(T),
    /// A block that holds no frame.
    Other,
    End,
    /// The file ends in the middle of a record.
    CutOff,
}

pub(super) struct Capture {
    reader: Reader,
    /// Shares its position with the file in `reader`.
    file: File,
    path: PathBuf,
}

impl Capture {
    /// Holds the largest record that tcpdump or Wireshark writes several times over.
    const BUFFER_BYTES: usize = 2 << 20;

    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = |error| files::error("read", path, error);
        let file = File::open(path).map_err(unreadable)?;
        let mut magic = Vec::new();
        (&file).take(4).read_to_end(&mut magic).map_err(unreadable)?;
        let stream = Cursor::new(magic.clone()).chain(file.try_clone().map_err(unreadable)?);
        let reader = match magic[..] {
            [0x0a, 0x0d, 0x0d, 0x0a] => {
                PcapNgReader::with_capacity(stream, Self::BUFFER_BYTES).ok().map(Reader::PcapNg)
            }
            _ => PcapReader::with_capacity(stream, Self::BUFFER_BYTES).ok().map(Reader::Pcap),
        };
        let hint = match magic[..] {
            [] => ": it is empty",
            [0x1f, 0x8b, ..] => ": it is compressed; unpack it with gunzip",
            _ => "",
        };
        let reader = reader.ok_or_else(|| Error::NotACapture { path: path.into(), hint })?;
        Ok(Self { reader, file, path: path.into() })
    }

    /// Reads one record, and passes it to `use_frame` if it is a frame.
    pub fn next<T>(&mut self, use_frame: impl FnOnce(Record<'_>) -> T) -> Result<Step<T>, Error> {
        let step = match &mut self.reader {
            Reader::Pcap(reader) => next_in_pcap(reader, use_frame),
            Reader::PcapNg(reader) => next_in_pcapng(reader, use_frame),
        };
        step.or_else(|error| {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            match cause.map(io::Error::kind) {
                Some(ErrorKind::UnexpectedEof) if self.is_read_to_end() => Ok(Step::CutOff),
                Some(ErrorKind::UnexpectedEof) => {
                    Err(self.error("it is damaged: a record claims more than 2 MiB".into()))
                }
                _ => Err(self.error(files::root_cause(&*error))),
            }
        })
    }

    pub fn error(&self, problem: String) -> Error {
        Error::Capture { path: self.path.clone(), problem }
    }

    fn is_read_to_end(&self) -> bool {
        (&self.file).read(&mut [0]).is_ok_and(|count| count == 0)
    }
}

type Failure = Box<dyn std::error::Error>;

fn next_in_pcap<T>(
    reader: &mut PcapReader<Stream>,
    use_frame: impl FnOnce(Record<'_>) -> T,
) -> Result<Step<T>, Failure> {
    let header = reader.header();
    let Some(packet) = reader.next_raw_packet().transpose()? else {
        return Ok(Step::End);
    };
    let fraction = match header.ts_resolution {
        PcapTsResolution::MicroSecond => Duration::from_micros(packet.ts_frac.into()),
        PcapTsResolution::NanoSecond => Duration::from_nanos(packet.ts_frac.into()),
    };
    let time = Duration::from_secs(packet.ts_sec.into()) + fraction;
    // The high bits say whether frames end in a checksum.
    let link = DataLink::from(u32::from(header.datalink) & 0xffff);
    Ok(Step::Frame(use_frame(Record { time, link, bytes: &packet.data })))
}

fn next_in_pcapng<T>(
    reader: &mut PcapNgReader<Stream>,
    use_frame: impl FnOnce(Record<'_>) -> T,
) -> Result<Step<T>, Failure> {
    let Some((block, state)) = reader.next_block().transpose()? else {
        return Ok(Step::End);
    };
    let (interface, time, bytes) = match &block {
        Block::EnhancedPacket(packet) => (packet.interface_id, packet.timestamp, &packet.data),
        Block::Packet(packet) => (packet.interface_id.into(), packet.timestamp, &packet.data),
        Block::SimplePacket(packet) => (0, Duration::ZERO, &packet.data),
        _ => return Ok(Step::Other),
    };
    let interface =
        state.interfaces().get(interface as usize).ok_or("a packet names no known interface")?;
    Ok(Step::Frame(use_frame(Record { time, link: interface.linktype, bytes })))
}

/// The framing of the link types that carry IP on the hosts that tcpdump and Wireshark run on.
pub(super) fn framing(link: DataLink) -> Option<Link> {
    match link {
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
