use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;
use std::time::Duration;

use nix::libc::{self, SOL_PACKET, sock_filter};
use socket2::{SockFilter, Socket};

use super::clock::LiveClock;
use super::ring::Ring;
use super::{DEFAULT_BUFFER_BYTES, Input, Packet, Progress, Received, check_buffer};
use crate::Error;
use crate::error::During;
use crate::format::{Format, PacketSize};
use crate::net::{self, Interface, sys};
use crate::wire::{DEFAULT_PORT, Datagram, Link, Ports, Reject};

/// The settings of an [`Ethernet`] input.
#[derive(Clone, Debug)]
pub struct EthernetOptions {
    /// The stream's UDP port.
    pub port: u16,
    /// Another, for a source that sends to two.
    pub second_port: Option<u16>,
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
            second_port: None,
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
    interface: Interface,
    ports: Ports,
    promiscuous: bool,
    clock: LiveClock,
    closed: bool,
}

struct Queue {
    ring: Ring,
    /// When its next frame arrived, if it has one.
    next_arrival: Option<u64>,
}

impl Queue {
    #[inline]
    fn look(&mut self) {
        self.next_arrival = self.ring.peek().map(|frame| frame.arrival);
    }
}

impl Ethernet {
    /// The most receive rings.
    pub const MAX_QUEUES: usize = 64;

    /// Opens the rings on `interface`.
    pub fn open(
        format: &dyn Format,
        interface: &str,
        options: &EthernetOptions,
    ) -> Result<Self, Error> {
        let EthernetOptions { port, second_port, queues, buffer_bytes, promiscuous } = *options;
        let size = format.packet_size();
        size.check()?;
        check_buffer(buffer_bytes)?;
        if !(1..=Self::MAX_QUEUES).contains(&queues) {
            return Err(Error::Setting(format!("queues must be from 1 to {}", Self::MAX_QUEUES)));
        }
        let interface = Interface::named(interface)?;
        let open_queue = |_| {
            let socket = interface.raw_socket(libc::ETH_P_ALL as u16, format)?;
            // Until every socket has joined the fan-out, each would get a copy of each frame.
            net::refuse_packets(&socket)?;
            let payload =
                size.payload.min(interface.mtu(&socket)?.saturating_sub(20 + 8 + size.header));
            let ring = Ring::new(socket, PacketSize { payload, ..size }, buffer_bytes / queues)?;
            interface.bind(ring.socket())?;
            Ok(Queue { ring, next_arrival: None })
        };
        let queues = (0..queues).map(open_queue).collect::<Result<_, Error>>()?;
        let input = Self {
            queues,
            lent: VecDeque::new(),
            interface,
            ports: Ports(port, second_port),
            promiscuous,
            clock: LiveClock::new(),
            closed: false,
        };

        let sockets = input.sockets();
        if sockets.len() > 1 {
            fan_out(&sockets, size.counter).during("split the stream among queues")?;
        }
        if promiscuous {
            let request = [
                input.interface.index(),
                bytemuck::cast([libc::PACKET_MR_PROMISC as u16, 0]),
                0,
                0,
            ];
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

/// Splits one flow among `sockets` by the byte at `counter` in its datagrams, where the usual hash
/// of addresses would send all of it to one. The program sees a frame from its IP header on.
fn fan_out(sockets: &[&Socket], counter: usize) -> io::Result<()> {
    use libc::{BPF_A, BPF_ABS, BPF_B, BPF_IMM, BPF_IND, BPF_JGE, BPF_JMP, BPF_LD};
    use libc::{BPF_LDX, BPF_MSH, BPF_RET};
    let program = [
        // X = the length of the IPv4 header, or 40 for IPv6.
        instruction(BPF_LDX | BPF_B | BPF_MSH, 0, 0, 0),
        instruction(BPF_LD | BPF_B | BPF_ABS, 0, 0, 0),
        instruction(BPF_JMP | BPF_JGE, 6 << 4, 0, 1),
        instruction(BPF_LDX | BPF_IMM, 40, 0, 0),
        // The kernel takes the result modulo the number of sockets.
        instruction(BPF_LD | BPF_B | BPF_IND, 8 + counter as u32, 0, 0),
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

// SAFETY: datagrams lie in the rings, whose frames the kernel leaves alone until they are released.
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
        let now = self.clock.read();
        self.queues.iter_mut().for_each(Queue::look);
        for _ in 0..limit {
            let waiting =
                self.queues.iter().enumerate().filter_map(|(i, q)| Some((q.next_arrival?, i)));
            let Some((arrival_ns, index)) = waiting.min() else {
                if self.closed {
                    return Ok(Progress::Ended);
                }
                self.interface.check_it_exists(self.queues[0].ring.socket(), now)?;
                return Ok(Progress::Drained(self.clock.advance(now)));
            };
            let queue = &mut self.queues[index];
            let frame = queue.ring.peek().expect("the frame was there a moment ago");
            let is_wanted = |port| self.ports.contains(port);
            let datagram =
                match Datagram::in_frame(frame.bytes, Link::ETHERNET, frame.checksum, is_wanted) {
                    Err(Reject::OtherTraffic) => Err(Reject::OtherTraffic),
                    _ if frame.is_for_another_host && !self.promiscuous => Err(Reject::OtherHost),
                    found => found.map(|(flow, datagram)| Received::new(flow, datagram, index)),
                };
            packets.push_back(Packet {
                time: self.clock.arrival(arrival_ns),
                arrival_ns,
                datagram,
            });
            self.lent.push_back(index as u8);
            queue.ring.advance();
            queue.look();
        }
        Ok(Progress::Drained(self.clock.advance(0)))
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
