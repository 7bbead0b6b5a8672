//! Writes frames to a pcap file.

use std::fs::File;
use std::io::{self, BufWriter, IoSlice};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};

use crate::files;

pub(super) struct Capture {
    writer: PcapWriter<BufWriter<File>>,
    path: PathBuf,
    start: Duration,
    frame: Vec<u8>,
}

impl Capture {
    pub fn create(path: &Path, overwrite: bool) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 20, files::create(path, overwrite)?);
        let header = PcapHeader {
            snaplen: 1 << 18,
            ts_resolution: PcapTsResolution::NanoSecond,
            ..Default::default()
        };
        let writer = PcapWriter::with_header(file, header).map_err(|error| failed(path, &error))?;
        let start = UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self { writer, path: path.into(), start, frame: Vec::new() })
    }

    /// Writes frames, each given in parts, with a time of `due` after the start.
    pub fn write(&mut self, frames: &[[IoSlice<'_>; 3]], due: Duration) -> io::Result<()> {
        for parts in frames {
            self.frame.clear();
            parts.iter().for_each(|part| self.frame.extend_from_slice(part));
            let packet = PcapPacket::new(self.start + due, self.frame.len() as u32, &self.frame)
                .map_err(|error| failed(&self.path, &error))?;
            self.writer.write_packet(&packet).map_err(|error| failed(&self.path, &error))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| failed(&self.path, &error))
    }
}

fn failed(path: &Path, error: &dyn std::error::Error) -> io::Error {
    files::error("write", path, io::Error::other(files::root_cause(error)))
}
