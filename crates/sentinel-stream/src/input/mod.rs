//! Where packets come from.
//!
//! An [`Input`] owns memory that the GPU can read. It finds the datagram in each packet and
//! leaves it where it is, until the pipeline releases it. It knows no format, only how large its
//! packets are.

pub(crate) mod arena;
mod capture;
mod clock;
#[cfg(feature = "dpdk")]
mod dpdk;
mod ethernet;
mod feed;
mod generated;
mod pcap;
mod ring;
mod udp;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::Duration;

#[cfg(feature = "dpdk")]
pub use dpdk::{Dpdk, DpdkOptions};
pub use ethernet::{Ethernet, EthernetOptions};
pub use generated::Generated;
pub use pcap::Pcap;
pub use udp::{Udp, UdpOptions};

use crate::Error;
use crate::wire::{Datagram, Flow, Reject};

/// The packet memory of a live input, unless a setting says otherwise: 10 ms at 100 Gbit/s.
pub const DEFAULT_BUFFER_BYTES: usize = 128 << 20;

/// The most packet memory that an input takes.
pub const MAX_BUFFER_BYTES: usize = 64 << 30;

/// Payloads start at a multiple of this where an input can arrange it: one GPU cache line.
const PAYLOAD_ALIGN: usize = 128;

/// A source of packets.
///
/// # Safety
/// Each of [`memory`](Self::memory) must stay mapped until the input is dropped. Each datagram that
/// [`receive`](Self::receive) yields must not change until it has been [`release`](Self::release)d.
/// Nor may the rest of the aligned 16 bytes at either end of it, or the bytes between two such
/// datagrams of one region that are a [`stride`](Self::stride) apart.
#[allow(unsafe_code)]
pub unsafe trait Input: Send {
    /// The page-aligned regions in which datagrams lie. They are registered with the GPU once.
    fn memory(&self) -> Vec<NonNull<[u8]>>;

    /// The usual distance from one packet to the next. Neighbours in an image that lie so far apart
    /// are placed by one command.
    fn stride(&self) -> usize;

    /// Appends about `limit` packets, or as many as are waiting, without blocking on the network.
    /// They come in the order of their times.
    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error>;

    /// Takes back the memory of the `count` oldest packets that have not been released.
    fn release(&mut self, count: usize);

    /// Lets no more packets in. [`receive`](Self::receive) yields those that wait, and then ends.
    fn close(&mut self) -> Result<(), Error>;

    /// Whether packets are lost if they are not taken in time. An input that is not live is held
    /// up instead.
    fn is_live(&self) -> bool {
        false
    }

    /// Blocks until a packet may be waiting, or `timeout` has passed.
    fn wait(&mut self, timeout: Duration) {
        std::thread::sleep(timeout.min(Duration::from_millis(1)));
    }

    /// Packets that the kernel, or a card that DPDK drives, has dropped for want of room.
    fn kernel_drops(&mut self) -> u64 {
        0
    }
}

/// How far an [`Input`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Every packet that arrived before this time, on any queue, has been yielded.
    Drained(u64),
    /// No packet has come for a while, and the clock stands still until one does.
    Paused,
    /// There are no more packets.
    Ended,
    /// There are no more, as the file ends in the middle of one.
    CutOff,
}

/// A packet that an input has received.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// When it arrived, in nanoseconds on a clock of the input's that never steps.
    pub time: u64,
    /// The same by the time of day, since 1970.
    pub arrival_ns: u64,
    /// Its datagram, or why it has none for the stream.
    pub datagram: Result<Received, Reject>,
}

/// A datagram's addresses, and where it lies.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    flow: Flow,
    region: usize,
    captured: u32,
    sent_len: u32,
    address: usize,
}

impl Received {
    /// A datagram that lies in the region with this index in [`Input::memory`].
    #[inline]
    pub fn new(flow: Flow, datagram: Datagram<'_>, region: usize) -> Self {
        let (captured, sent_len) = (datagram.captured.len() as u32, datagram.sent_len as u32);
        Self { flow, region, captured, sent_len, address: datagram.captured.as_ptr().addr() }
    }

    #[inline]
    pub(crate) fn flow(&self) -> &Flow {
        &self.flow
    }

    #[inline]
    pub(crate) fn region(&self) -> usize {
        self.region
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub(crate) fn captured(&self) -> usize {
        self.captured as usize
    }

    #[inline]
    pub(crate) fn sent_len(&self) -> usize {
        self.sent_len as usize
    }
}

fn check_buffer(bytes: usize) -> Result<(), Error> {
    if !(1 << 20..=MAX_BUFFER_BYTES).contains(&bytes) {
        return Err(Error::Setting("the packet buffer must be from 1 MiB to 64 GiB".into()));
    }
    Ok(())
}

/// How many packets ahead an input asks for headers, which are seldom in the cache.
const PREFETCH_PACKETS: usize = 32;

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
