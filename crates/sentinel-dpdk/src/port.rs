//! A started port and its buffers, which its two halves share.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::eal;
use crate::sys::{self, checked};

/// Ethernet's header, two VLAN tags and its checksum.
const FRAMING_BYTES: usize = 26;
/// A buffer's length is 16 bits, and counts its headroom.
const MAX_MTU: usize = 60 << 10;
/// Enough for a queue each way, and as many in use.
const FEWEST_BUFFERS: usize = 2048;

/// How to open a port.
#[derive(Clone, Debug)]
pub struct Options {
    /// A PCI address or a virtual device, with any of its driver's settings after commas.
    pub device: String,
    /// More arguments for DPDK's environment. Only those of a process's first port count.
    pub eal: Vec<String>,
    /// The longest IP packet.
    pub mtu: usize,
    /// The memory for frames. It is raised to hold 2048 of them.
    pub buffer_bytes: usize,
    /// The offset in a frame that should lie at a multiple of 128.
    pub payload_offset: usize,
    /// The UDP ports to ask the device for, if it has flow rules.
    pub udp_ports: Vec<u16>,
    /// Whether to take frames for other hosts too.
    pub promiscuous: bool,
}

pub(crate) struct Port {
    pub id: u16,
    pub pool: sys::Pool,
    pub frame_bytes: usize,
    pub mac: [u8; 6],
}

// SAFETY: the pool is thread-safe, and each queue is used by one half, through `&mut`.
unsafe impl Send for Port {}
// SAFETY: as above.
unsafe impl Sync for Port {}

impl Port {
    pub fn open(options: &Options) -> io::Result<Arc<Self>> {
        if options.mtu > MAX_MTU {
            return Err(io::Error::other(format!("DPDK takes packets of up to {MAX_MTU} bytes")));
        }
        let (port, started) = eal::open(&options.device, &options.eal, |id| {
            let (port, buffers) = Self::with_buffers(id, options)?;
            let started = port.start(options, buffers);
            Ok((port, started))
        })?;
        started.map(|()| Arc::new(port))
    }

    fn with_buffers(id: u16, options: &Options) -> io::Result<(Self, usize)> {
        let frame_bytes = options.mtu.max(1500) + FRAMING_BYTES;
        let least = FEWEST_BUFFERS * (frame_bytes.next_multiple_of(1024) + 512);
        let (bytes, offset) = (options.buffer_bytes.max(least), options.payload_offset as u32);
        let (mut pool, mut mac) = (MaybeUninit::uninit(), [0; 3]);
        // SAFETY: the port exists, and the pool is written if the call succeeds.
        let (pool, buffers) = unsafe {
            sys::rte_eth_macaddr_get(id, &mut mac);
            let code =
                sys::sd_pool_create(pool.as_mut_ptr(), id, bytes, frame_bytes as u32, offset);
            let action =
                || format!("get {} MiB from DPDK; add huge pages, or raise its `-m`", bytes >> 20);
            let buffers = checked(code, action)?;
            (pool.assume_init(), buffers)
        };
        let mac = std::array::from_fn(|i| mac[i / 2].to_ne_bytes()[i % 2]);
        Ok((Self { id, pool, frame_bytes, mac }, buffers))
    }

    fn start(&self, options: &Options, buffers: usize) -> io::Result<()> {
        let (id, mtu, device) = (self.id, options.mtu.max(1500) as u32, &options.device);
        // The queue is what bridges a pause, so it gets up to half. The rest are in use.
        let descriptors = 1 << (buffers / 2).min(32_768).ilog2();
        const GROUP: [u8; 6] = [1, 0, 0, 0, 0, 0];
        let destinations = match options.promiscuous {
            true => vec![([0; 6], [0; 6])],
            false => vec![(self.mac, [0xff; 6]), (GROUP, GROUP)],
        };
        // SAFETY: the port exists, and its pool outlives it.
        unsafe {
            let is_isolated = sys::sd_isolate(id) == 0;
            let code = sys::sd_port_start(id, &self.pool, mtu, descriptors);
            checked(code, || format!("start {device} with an MTU of {mtu}"))?;
            if !is_isolated {
                // A virtual device has no such filters, and passes everything.
                sys::rte_eth_allmulticast_enable(id);
                options.promiscuous.then(|| sys::rte_eth_promiscuous_enable(id));
                return Ok(());
            }
            for &udp in &options.udp_ports {
                for (mac, mask) in &destinations {
                    for ipv6 in [false, true] {
                        let code = sys::sd_steer(id, mac, mask, udp, ipv6);
                        checked(code, || format!("give {device} a flow rule for UDP port {udp}"))?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        // SAFETY: both halves have gone. The pool is freed only if the device can no longer write it.
        eal::close(self.id, || unsafe {
            sys::rte_eth_dev_stop(self.id);
            if sys::rte_eth_dev_close(self.id) == 0 {
                sys::sd_pool_free(&mut self.pool);
            }
        });
    }
}
