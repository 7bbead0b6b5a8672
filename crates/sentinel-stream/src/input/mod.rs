//! Where packets come from.
//!
//! An [`Input`] owns memory that the GPU can read. It checks each packet's header and leaves the
//! payload where it is, until the pipeline releases it.

mod arena;
mod capture;
mod ethernet;
mod generated;
mod pcap;
mod ring;
mod udp;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::Duration;

pub use ethernet::{Ethernet, EthernetOptions};
pub use generated::Generated;
pub use pcap::Pcap;
pub use udp::{Udp, UdpOptions};

use crate::Error;
use crate::wire::{Datagram, Header, Reject};

/// The packet memory of a live input, unless a setting says otherwise: 10 ms at 100 Gbit/s.
pub const DEFAULT_BUFFER_BYTES: usize = 128 << 20;

/// The most packet memory that an input takes.
pub const MAX_BUFFER_BYTES: usize = 64 << 30;

/// A fan-out keeps runs of `1 << FANOUT_RUN_BITS` consecutive packets together.
pub(crate) const FANOUT_RUN_BITS: u32 = 8;

/// Payloads start at a multiple of this where an input can arrange it: one GPU cache line.
const PAYLOAD_ALIGN: usize = 128;

/// A source of packets.
///
/// # Safety
/// Each of [`memory`](Self::memory) must stay mapped until the input is dropped. The payload of
/// each packet that [`receive`](Self::receive) yields must not change until it has been
/// [`release`](Self::release)d, nor may the bytes between two such payloads of one region that are
/// a [`stride`](Self::stride) apart.
#[allow(unsafe_code)]
pub unsafe trait Input: Send {
    /// The page-aligned regions in which payloads lie. They are registered with the GPU once.
    fn memory(&self) -> Vec<NonNull<[u8]>>;

    /// The usual distance from one packet to the next. Neighbours in an image that lie so far apart
    /// are placed by one command.
    fn stride(&self) -> usize;

    /// Appends up to `limit` packets that are waiting, without blocking on the network.
    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error>;

    /// Takes back the memory of the `count` oldest packets that have not been released.
    fn release(&mut self, count: usize);

    /// Lets no more packets in. [`receive`](Self::receive) yields those that wait, and then ends.
    fn close(&mut self) -> Result<(), Error>;

    /// Whether packets are lost if they are not taken in time. An input that is not live is held
    /// up instead, and its packets come in the order of their times.
    fn is_live(&self) -> bool {
        false
    }

    /// Blocks until a packet may be waiting, or `timeout` has passed.
    fn wait(&mut self, _timeout: Duration) {}

    /// Packets that the kernel has dropped for want of room.
    fn kernel_drops(&mut self) -> u64 {
        0
    }
}

/// How far an [`Input`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every packet that arrived before this time, on any queue, has been yielded.
    Drained(Duration),
    /// There are no more packets.
    Ended,
    /// There are no more, as the file ends in the middle of one.
    CutOff,
}

/// A packet whose header has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// When it arrived or a little later, on the input's own clock.
    pub time: Duration,
    /// What it holds, or why it is of no use.
    pub fragment: Result<Fragment, Reject>,
}

/// A sound header, and where its payload lies.
#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    /// The header.
    pub header: Header,
    /// What follows it.
    pub payload: Payload,
}

/// Where a packet's pixels lie.
#[derive(Clone, Copy, Debug)]
pub struct Payload {
    /// An index into [`Input::memory`].
    pub region: usize,
    /// An even address inside that region.
    pub address: usize,
    /// How many bytes are there.
    pub captured: usize,
}

impl Fragment {
    /// Checks the header of a datagram that lies in this region of an input's memory.
    #[inline]
    pub fn parse(datagram: Datagram<'_>, region: usize) -> Result<Self, Reject> {
        let header = Header::parse(datagram.captured, datagram.sent_len)?;
        let payload = &datagram.captured[Header::BYTES..];
        Ok(Self {
            header,
            payload: Payload { region, address: payload.as_ptr().addr(), captured: payload.len() },
        })
    }
}

fn check_buffer(bytes: usize) -> Result<(), Error> {
    if !(1 << 20..=MAX_BUFFER_BYTES).contains(&bytes) {
        return Err(Error::Setting("the packet buffer must be from 1 MiB to 64 GiB".into()));
    }
    Ok(())
}

fn region(map: &memmap2::MmapRaw) -> NonNull<[u8]> {
    let start = NonNull::new(map.as_mut_ptr()).expect("a mapping is not at address zero");
    NonNull::slice_from_raw_parts(start, map.len())
}

/// How many packets ahead an input asks for headers, which are seldom in the cache.
const PREFETCH_PACKETS: usize = 8;

/// Starts to bring the memory at `address` into the cache.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch(address: *const u8) {
    // SAFETY: a prefetch has no effect but on speed, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
