use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use nix::libc::{self, SOL_PACKET, sock_filter};
use socket2::{SockFilter, Socket};

use super::ring::Ring;
use super::{
    DEFAULT_BUFFER_BYTES, FANOUT_RUN_BITS, Fragment, Input, Packet, Progress, check_buffer,
};
use crate::error::During;
use crate::net::{self, Interface, sys};
use crate::wire::{DEFAULT_PORT, Datagram, Header, Link};
use crate::{Error, Geometry};

/// The settings of an [`Ethernet`] input.
#[derive(Clone, Debug)]
pub struct EthernetOptions {
    /// The stream's UDP port.
    pub port: u16,
    /// Receive rings, from 1 to [`Ethernet::MAX_QUEUES`]. The stream is split among them.
    pub queues: usize,
    /// The size of all rings together.
    pub buffer_bytes: usize,
    /// Also receive frames that are addressed to other hosts or to multicast groups.
    pub promiscuous: bool,
}

impl Default for EthernetOptions {
    fn default() -> Self {
        Self {
            port: DEFAULT_PORT,
            queues: 1,
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            promiscuous: false,
        }
    }
}

/// Raw frames from AF_PACKET rings, which the GPU reads in place. Needs CAP_NET_RAW.
pub struct Ethernet {
    queues: Vec<Queue>,
    /// The queue of each packet that has been yielded and not released, oldest first.
    lent: VecDeque<u8>,
    port: u16,
    start: Instant,
    closed: bool,
}

struct Queue {
    ring: Ring,
    /// When its next frame arrived, if it has one.
    next_arrival: Option<(u32, u32)>,
    /// When it was last found empty.
    drained: Duration,
}

impl Queue {
    fn look(&mut self, now: Duration) {
        self.next_arrival = self.ring.peek().map(|frame| frame.arrival);
        if self.next_arrival.is_none() {
            self.drained = now;
        }
    }
}

impl Ethernet {
    /// The most receive rings.
    pub const MAX_QUEUES: usize = 64;

    /// Opens the rings on `interface`.
    pub fn open(
        geometry: &Geometry,
        interface: &str,
        options: &EthernetOptions,
    ) -> Result<Self, Error> {
        let EthernetOptions { port, queues, buffer_bytes, promiscuous } = *options;
        check_buffer(buffer_bytes)?;
        if !(1..=Self::MAX_QUEUES).contains(&queues) {
            return Err(Error::Setting(format!("queues must be from 1 to {}", Self::MAX_QUEUES)));
        }
        let interface = Interface::named(interface)?;
        let open_queue = |_| {
            let socket = interface.raw_socket(libc::ETH_P_ALL as u16, geometry)?;
            // Until every socket has joined the fan-out, each would get a copy of each frame.
            net::refuse_packets(&socket)?;
            let ring = Ring::new(socket, geometry, buffer_bytes / queues)?;
            interface.bind(ring.socket())?;
            Ok(Queue { ring, next_arrival: None, drained: Duration::ZERO })
        };
        let queues = (0..queues).map(open_queue).collect::<Result<_, Error>>()?;
        let input =
            Self { queues, lent: VecDeque::new(), port, start: Instant::now(), closed: false };

        let sockets = input.sockets();
        if sockets.len() > 1 {
            fan_out(&sockets).during("split the stream among queues")?;
        }
        if promiscuous {
            let request =
                [interface.index(), bytemuck::cast([libc::PACKET_MR_PROMISC as u16, 0]), 0, 0];
            sys::set_option(sockets[0], SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, request)
                .during("enter promiscuous mode")?;
        }
        sockets.into_iter().try_for_each(accept_incoming).during("set a packet filter")?;
        Ok(input)
    }

    fn sockets(&self) -> Vec<&Socket> {
        self.queues.iter().map(|queue| queue.ring.socket()).collect()
    }
}

const fn instruction(code: u32, k: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: if_true, jf: if_false, k }
}

/// Accepts every frame but those that this host sends.
fn accept_incoming(socket: &Socket) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let program = [
        instruction(
            BPF_LD | BPF_W | BPF_ABS,
            (libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE) as u32,
            0,
            0,
        ),
        instruction(BPF_JMP | BPF_JEQ, libc::PACKET_OUTGOING.into(), 0, 1),
        instruction(BPF_RET, 0, 0, 0),
        instruction(BPF_RET, u32::MAX, 0, 0),
    ];
    socket.attach_filter(&program.map(|i| SockFilter::new(i.code, i.jt, i.jf, i.k)))
}

/// Splits one flow among `sockets` by its packet sequence, where the usual hash of addresses would
/// send all of it to one. The program sees a frame from its IP header on.
fn fan_out(sockets: &[&Socket]) -> io::Result<()> {
    use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_IMM, BPF_IND, BPF_JGE, BPF_JMP, BPF_LD};
    use libc::{BPF_LDX, BPF_MSH, BPF_RET, BPF_RSH, BPF_W};
    let program = [
        // X = the length of the IPv4 header, or 40 for IPv6.
        instruction(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0),
        instruction(BPF_LD | BPF_B | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGE, 6 << 4, 0, 1),
        instruction(BPF_LDX | BPF_IMM, 40, 0, 0),
        // The kernel takes the result modulo the number of sockets.
        instruction(BPF_LD | BPF_W | BPF_IND, 8 + Header::PACKET_SEQUENCE_OFFSET as u32, 0, 0),
        instruction(BPF_ALU | BPF_RSH, FANOUT_RUN_BITS, 0, 0),
        instruction(BPF_RET | BPF_A, 0, 0, 0),
    ];
    let join = |socket, flags: u32, group: u32| {
        let request = (libc::PACKET_FANOUT_CBPF | flags) << 16 | group;
        sys::set_option(socket, SOL_PACKET, libc::PACKET_FANOUT, [request])
    };
    join(sockets[0], libc::PACKET_FANOUT_FLAG_UNIQUEID, 0)?;
    let [group] = sys::option(sockets[0], SOL_PACKET, libc::PACKET_FANOUT)?;
    sockets[1..].iter().try_for_each(|socket| join(socket, 0, group & 0xffff))?;
    sys::set_fanout_program(sockets[0], &program)
}

// SAFETY: payloads lie in the rings, whose frames the kernel leaves alone until they are released.
#[allow(unsafe_code)]
unsafe impl Input for Ethernet {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.queues.iter().map(|queue| queue.ring.memory()).collect()
    }

    fn stride(&self) -> usize {
        self.queues[0].ring.stride()
    }

    /// Merges the queues in the order of arrival, so that a backlog in one does not look like
    /// reordering.
    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        let time = self.start.elapsed();
        self.queues.iter_mut().for_each(|queue| queue.look(time));
        for _ in 0..limit {
            let waiting =
                self.queues.iter().enumerate().filter_map(|(i, q)| Some((q.next_arrival?, i)));
            let Some((_, index)) = waiting.min() else {
                if self.closed {
                    return Ok(Progress::Ended);
                }
                break;
            };
            let queue = &mut self.queues[index];
            let frame = queue.ring.peek().expect("the frame was there a moment ago");
            let fragment = Datagram::in_frame(frame.bytes, Link::ETHERNET, self.port)
                .and_then(|datagram| Fragment::parse(datagram, index));
            packets.push_back(Packet { time, fragment });
            self.lent.push_back(index as u8);
            queue.ring.advance();
            queue.look(time);
        }
        Ok(Progress::Drained(self.queues.iter().map(|queue| queue.drained).min().unwrap_or(time)))
    }

    fn release(&mut self, count: usize) {
        for index in self.lent.drain(..count) {
            self.queues[usize::from(index)].ring.release();
        }
    }

    fn close(&mut self) -> Result<(), Error> {
        self.closed = true;
        self.sockets().into_iter().try_for_each(net::refuse_packets)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn wait(&mut self, timeout: Duration) {
        net::wait_for(&self.sockets(), timeout);
    }

    fn kernel_drops(&mut self) -> u64 {
        self.queues.iter_mut().map(|queue| queue.ring.drops()).sum()
    }
}
