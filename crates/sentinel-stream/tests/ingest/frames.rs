//! Builds frames and capture files byte by byte, apart from the code that reads them.

use std::io::Write;
use std::ops::Range;

use etherparse::PacketBuilder;
use sentinel_stream::input::Pcap;
use sentinel_stream::wire::{DEFAULT_PORT, Header};
use sentinel_stream::{Geometry, pattern};
use tempfile::NamedTempFile;

pub const ETHERNET: u32 = 1;

/// The datagrams of one image.
pub fn datagrams_of(geometry: Geometry, sequence: u64, image: &[u8]) -> Vec<Vec<u8>> {
    let datagram = |i| {
        [&Header::new(&geometry, 7, sequence, i).to_bytes(), &image[geometry.fragment(i)]].concat()
    };
    (0..geometry.fragments_per_image()).map(datagram).collect()
}

/// The datagrams of these images of the test pattern.
pub fn datagrams(geometry: Geometry, sequences: Range<u64>) -> Vec<Vec<u8>> {
    let mut image = vec![0; geometry.image_bytes()];
    let of_image = |sequence| {
        pattern::fill(sequence, 0, &mut image);
        datagrams_of(geometry, sequence, &image)
    };
    sequences.flat_map(of_image).collect()
}

/// An IPv4 packet from 192.0.2.`host`, with its checksums.
pub fn udp(host: u8, port: u16, datagram: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv4([192, 0, 2, host], [192, 0, 2, 2], 64)
        .udp(9, port)
        .write(&mut packet, datagram)
        .unwrap();
    packet
}

pub fn ipv4(datagram: &[u8]) -> Vec<u8> {
    udp(1, DEFAULT_PORT, datagram)
}

pub fn ipv6(datagram: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    PacketBuilder::ipv6([1; 16], [2; 16], 64)
        .udp(9, DEFAULT_PORT)
        .write(&mut packet, datagram)
        .unwrap();
    packet
}

/// An Ethernet frame with these words after its addresses: any tags, then the EtherType.
pub fn framed(words: &[u16], packet: &[u8]) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_be_bytes());
    [2; 12].into_iter().chain(words).chain(packet.iter().copied()).collect()
}

pub fn ethernet(datagram: &[u8]) -> Vec<u8> {
    framed(&[0x0800], &ipv4(datagram))
}

pub fn file(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// A classic capture of frames with their times in microseconds, each cut to `snap` bytes.
pub fn pcap_bytes(
    link: u32,
    snap: usize,
    word: fn(u32) -> [u8; 4],
    frames: impl IntoIterator<Item = (u32, Vec<u8>)>,
) -> Vec<u8> {
    let version = if word(1)[0] == 1 { 0x0004_0002 } else { 0x0002_0004 };
    let mut bytes = [0xa1b2_c3d4, version, 0, 0, snap as u32, link].map(word).concat();
    for (time, frame) in frames {
        let kept = frame.len().min(snap);
        bytes.extend(
            [time / 1_000_000, time % 1_000_000, kept as u32, frame.len() as u32]
                .map(word)
                .concat(),
        );
        bytes.extend(&frame[..kept]);
    }
    bytes
}

/// A little-endian classic capture of whole frames, a microsecond apart.
pub fn pcap(link: u32, frames: impl IntoIterator<Item = Vec<u8>>) -> NamedTempFile {
    file(&pcap_bytes(link, 1 << 18, u32::to_le_bytes, (0..).zip(frames)))
}

pub fn block(kind: u32, words: &[u32], data: &[u8]) -> Vec<u8> {
    let mut body = [bytemuck::cast_slice(words), data].concat();
    body.resize(body.len().next_multiple_of(4), 0);
    let len = (body.len() as u32 + 12).to_le_bytes();
    [&kind.to_le_bytes()[..], &len, &body, &len].concat()
}

/// A pcapng section with these link types, and frames with their interface and time in nanoseconds.
pub fn pcapng_bytes(
    links: &[u32],
    frames: impl IntoIterator<Item = (u32, u32, Vec<u8>)>,
) -> Vec<u8> {
    let mut bytes = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, !0, !0], &[]);
    for &link in links {
        // Option 9 of 1 byte says that times have 9 decimals.
        bytes.extend(block(1, &[link, 0, 9 | 1 << 16, 9, 0], &[]));
    }
    for (interface, time, frame) in frames {
        bytes.extend(block(
            6,
            &[interface, 0, time, frame.len() as u32, frame.len() as u32],
            &frame,
        ));
    }
    // Interface statistics, with which Wireshark ends a file.
    bytes.extend(block(5, &[0, 0, 0], &[]));
    bytes
}

pub fn open(file: &NamedTempFile, geometry: Geometry) -> Pcap {
    Pcap::open(&geometry, file.path(), DEFAULT_PORT).unwrap()
}
