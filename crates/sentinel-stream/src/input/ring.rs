//! One AF_PACKET receive ring.
//!
//! It is a TPACKET_V2 ring, which shows each frame at once; V3 hides a frame until its block is
//! full or has timed out.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::libc::{self, SOL_PACKET, tpacket2_hdr};
use socket2::Socket;

use super::{PAYLOAD_ALIGN, PREFETCH_PACKETS, prefetch};
use crate::Error;
use crate::error::During;
use crate::format::PacketSize;
use crate::net::sys;
use crate::wire::Checksum;

/// The kernel allocates a ring in blocks, which no frame straddles.
const BLOCK_BYTES: usize = 1 << 20;
const LINK_ADDRESS_OFFSET: usize = size_of::<tpacket2_hdr>().next_multiple_of(16);
/// Where the kernel puts the IP header in a frame, before any reserve.
const NETWORK_OFFSET: usize = (libc::TPACKET2_HDRLEN + 16).next_multiple_of(16);
/// Room for IPv6, IP options and inner VLAN tags.
const SLACK_BYTES: usize = 64;

/// A frame that the kernel has filled.
pub(super) struct Frame<'a> {
    /// When it arrived, in nanoseconds since 1970.
    pub arrival: u64,
    pub checksum: Checksum,
    pub is_for_another_host: bool,
    pub bytes: &'a [u8],
}

pub(super) struct Ring {
    socket: Socket,
    map: MmapRaw,
    /// Where each frame starts in the map.
    offsets: Box<[usize]>,
    /// The next frame to read, the oldest that has been read but not released, and their number.
    head: usize,
    tail: usize,
    held: usize,
    drops: u64,
}

impl Ring {
    /// Gives an unbound socket a ring of about `bytes`.
    pub fn new(socket: Socket, size: PacketSize, bytes: usize) -> Result<Self, Error> {
        let payload_offset = NETWORK_OFFSET + 20 + 8 + size.header;
        let reserve = payload_offset.next_multiple_of(PAYLOAD_ALIGN) - payload_offset;
        let frame_bytes =
            (payload_offset + reserve + size.payload + SLACK_BYTES).next_multiple_of(PAYLOAD_ALIGN);
        let (blocks, per_block) = ((bytes / BLOCK_BYTES).max(1), BLOCK_BYTES / frame_bytes);
        let request =
            [BLOCK_BYTES, blocks, frame_bytes, blocks * per_block].map(|word| word as u32);

        let version = libc::tpacket_versions::TPACKET_V2 as u32;
        let map = sys::set_option(&socket, SOL_PACKET, libc::PACKET_VERSION, [version])
            .and_then(|()| {
                sys::set_option(&socket, SOL_PACKET, libc::PACKET_RESERVE, [reserve as u32])
            })
            .and_then(|()| sys::set_option(&socket, SOL_PACKET, libc::PACKET_RX_RING, request))
            .and_then(|()| MmapOptions::new().len(blocks * BLOCK_BYTES).map_raw(&socket))
            .during(format!("make a receive ring of {blocks} MiB"))?;
        let offsets = (0..blocks * per_block)
            .map(|i| i / per_block * BLOCK_BYTES + i % per_block * frame_bytes)
            .collect();
        Ok(Self { socket, map, offsets, head: 0, tail: 0, held: 0, drops: 0 })
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn memory(&self) -> NonNull<[u8]> {
        super::arena::region(&self.map)
    }

    /// The distance between the frames of a block.
    pub fn stride(&self) -> usize {
        self.offsets[1]
    }

    /// The next frame, if the kernel has filled it.
    #[inline]
    pub fn peek(&self) -> Option<Frame<'_>> {
        let status = || self.status(self.head).load(Ordering::Acquire);
        if self.held == self.offsets.len() || status() & libc::TP_STATUS_USER == 0 {
            return None;
        }
        let start = self.start(self.head);
        // SAFETY: the status says that the kernel has finished with this frame, and it stays ours
        // until `release`, which needs `&mut self`. The link's address follows the header, and the
        // kernel's offset and length lie inside the frame.
        unsafe {
            let header = start.cast::<tpacket2_hdr>().read();
            let bytes = std::slice::from_raw_parts(
                start.add(header.tp_mac.into()),
                header.tp_snaplen as usize,
            );
            let link = start.add(LINK_ADDRESS_OFFSET).cast::<libc::sockaddr_ll>();
            let is_trusted =
                header.tp_status & (libc::TP_STATUS_CSUM_VALID | libc::TP_STATUS_CSUMNOTREADY) != 0;
            Some(Frame {
                arrival: u64::from(header.tp_sec) * 1_000_000_000 + u64::from(header.tp_nsec),
                checksum: if is_trusted { Checksum::Trusted } else { Checksum::Unchecked },
                is_for_another_host: (*link).sll_pkttype == libc::PACKET_OTHERHOST,
                bytes,
            })
        }
    }

    /// Moves past the frame that `peek` gave, and holds it.
    #[inline]
    pub fn advance(&mut self) {
        self.head = self.after(self.head);
        self.held += 1;
        // The kernel's header, and the two lines before the payload that hold the packet's.
        if let Some(&ahead) = self.offsets.get(self.head + PREFETCH_PACKETS / 4) {
            [0, 128, 192]
                .iter()
                .for_each(|&line| prefetch(self.map.as_ptr().wrapping_add(ahead + line)));
        }
    }

    /// Returns the oldest held frame to the kernel.
    pub fn release(&mut self) {
        self.held = self.held.checked_sub(1).expect("more packets released than received");
        self.status(self.tail).store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.tail = self.after(self.tail);
    }

    /// Frames that found the ring full.
    pub fn drops(&mut self) -> u64 {
        // Reading the kernel's counters resets them.
        if let Ok([_packets, drops]) =
            sys::option(&self.socket, SOL_PACKET, libc::PACKET_STATISTICS)
        {
            self.drops += u64::from(drops);
        }
        self.drops
    }

    fn after(&self, frame: usize) -> usize {
        if frame + 1 == self.offsets.len() { 0 } else { frame + 1 }
    }

    fn start(&self, frame: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.offsets[frame])
    }

    fn status(&self, frame: usize) -> &AtomicU32 {
        // SAFETY: a frame is aligned and starts with its status word, which both sides access
        // atomically. The map lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.start(frame).cast()) }
    }
}
