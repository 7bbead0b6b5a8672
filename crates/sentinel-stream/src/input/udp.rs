use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ptr::NonNull;
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::arena::Arena;
use super::clock::LiveClock;
use super::{DEFAULT_BUFFER_BYTES, Input, Packet, Progress, Received, check_buffer};
use crate::Error;
use crate::error::During;
use crate::format::Format;
use crate::net::{self, Interface, receive, sys};
use crate::wire::DEFAULT_PORT;

/// The settings of a [`Udp`] input.
#[derive(Clone, Debug)]
pub struct UdpOptions {
    /// A local address to listen on, or a multicast group to join.
    pub address: SocketAddr,
    /// Another port of that address, for a source that sends to two.
    pub second_port: Option<u16>,
    /// The interface on which to join a group, in place of the routing table's choice.
    pub interface: Option<String>,
    /// Each socket's buffer. Without CAP_NET_ADMIN, `net.core.rmem_max` caps it.
    pub buffer_bytes: usize,
}

impl Default for UdpOptions {
    /// The default port on loopback.
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into();
        Self { address, second_port: None, interface: None, buffer_bytes: DEFAULT_BUFFER_BYTES }
    }
}

/// Packets from UDP sockets, which need no privilege. The kernel checks each and copies it once,
/// into memory that the GPU reads.
pub struct Udp {
    ports: Vec<Port>,
    /// The port of each packet that has been yielded and not released, oldest first.
    lent: VecDeque<u8>,
    interface: Option<Interface>,
    clock: LiveClock,
    closed: bool,
}

struct Port {
    socket: Socket,
    address: SocketAddr,
    arena: Arena,
    /// Datagrams that have been received and not yielded, with their stamps.
    waiting: VecDeque<(u64, Received)>,
    /// Whether the socket has been found empty since the clock was read.
    is_drained: bool,
    /// The drops so far, whose low 32 bits are the kernel's counter.
    drops: u64,
}

impl Udp {
    /// Binds the sockets.
    pub fn open(format: &dyn Format, options: &UdpOptions) -> Result<Self, Error> {
        let UdpOptions { address, second_port, ref interface, buffer_bytes } = *options;
        check_buffer(buffer_bytes)?;
        if interface.is_some() && !address.ip().is_multicast() {
            return Err(Error::Setting(format!("{} is no multicast group", address.ip())));
        }
        let interface = interface.as_deref().map(Interface::named).transpose()?;
        let open_port = |port| {
            let mut address = address;
            address.set_port(port);
            let socket = bind(address, interface.as_ref(), buffer_bytes)?;
            let bound = socket.local_addr().during("read the socket's address")?;
            Ok(Port {
                socket,
                address: bound.as_socket().expect("an IP socket has an IP address"),
                arena: Arena::of_bytes(format.packet_size(), Arena::USUAL_BYTES)?,
                waiting: VecDeque::new(),
                is_drained: false,
                drops: 0,
            })
        };
        let ports = [address.port()].into_iter().chain(second_port).map(open_port);
        let ports = ports.collect::<Result<_, Error>>()?;
        Ok(Self { ports, lent: VecDeque::new(), interface, clock: LiveClock::new(), closed: false })
    }

    /// The address that is bound, with the port that was chosen if it was given as 0.
    pub fn address(&self) -> Result<SocketAddr, Error> {
        Ok(self.ports[0].address)
    }

    /// The second port that is bound.
    pub fn second_port(&self) -> Option<u16> {
        self.ports.get(1).map(|port| port.address.port())
    }

    /// The size of each socket's buffer, as the kernel granted it.
    pub fn buffer_bytes(&self) -> Result<usize, Error> {
        self.ports[0].socket.recv_buffer_size().during("read the size of the socket's buffer")
    }
}

fn bind(
    address: SocketAddr,
    interface: Option<&Interface>,
    buffer_bytes: usize,
) -> Result<Socket, Error> {
    let socket =
        Socket::new(Domain::for_address(address), Type::DGRAM, None).during("open a UDP socket")?;
    // The kernel doubles the size that it is given, and holds the result in an `int`.
    let size = (buffer_bytes / 2).min(i32::MAX as usize / 2);
    (setsockopt(&socket, sockopt::RcvBufForce, &size))
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &size))
        .during("size the socket's buffer")?;
    receive::ask_for_details(&socket, address.is_ipv4()).during("ask for packets' times")?;
    if address.ip().is_multicast() {
        join(&socket, address.ip(), interface.map_or(0, Interface::index))
            .during(format!("join the group {}", address.ip()))?;
    }
    socket.bind(&address.into()).during(format!("listen on {address}"))?;
    Ok(socket)
}

fn join(socket: &Socket, group: IpAddr, interface: u32) -> std::io::Result<()> {
    socket.set_reuse_address(true)?;
    match group {
        IpAddr::V4(group) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface))
        }
        IpAddr::V6(group) => {
            // A link-local group cannot be bound without an interface.
            socket.bind_device_by_index_v6(interface.try_into().ok())?;
            socket.join_multicast_v6(&group, interface)
        }
    }
}

impl Port {
    /// Returns whether it is now known which packet comes next here, if any does.
    fn refill(&mut self, region: usize) -> Result<bool, Error> {
        if self.waiting.is_empty() && !self.is_drained {
            let (port, cells) = (self.address.port(), self.arena.free_cells());
            self.is_drained =
                receive::receive(&self.socket, port, cells, |flow, datagram, stamp| {
                    self.waiting.push_back((stamp, Received::new(flow, datagram, region)));
                })
                .during("receive")?;
            self.arena.lend(self.waiting.len());
        }
        Ok(self.is_drained || !self.waiting.is_empty())
    }
}

// SAFETY: datagrams lie in the arenas, which keep each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl Input for Udp {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.ports.iter().flat_map(|port| port.arena.memory()).collect()
    }

    fn stride(&self) -> usize {
        self.ports[0].arena.stride
    }

    /// Merges the ports in the order of arrival.
    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        let now = self.clock.read();
        self.ports.iter_mut().for_each(|port| port.is_drained = false);
        for _ in 0..limit {
            for (region, port) in self.ports.iter_mut().enumerate() {
                if !port.refill(region)? {
                    return Ok(Progress::Drained(self.clock.advance(0)));
                }
            }
            let stamps =
                self.ports.iter().enumerate().filter_map(|(i, p)| Some((p.waiting.front()?.0, i)));
            let Some((_, index)) = stamps.min() else {
                if let Some(interface) = &mut self.interface {
                    interface.check_it_exists(&self.ports[0].socket, now)?;
                }
                return Ok(if self.closed {
                    Progress::Ended
                } else {
                    Progress::Drained(self.clock.advance(now))
                });
            };
            let (arrival_ns, datagram) =
                self.ports[index].waiting.pop_front().expect("it has a stamp");
            let time = self.clock.arrival(arrival_ns);
            packets.push_back(Packet { time, arrival_ns, datagram: Ok(datagram) });
            self.lent.push_back(index as u8);
        }
        Ok(Progress::Drained(self.clock.advance(0)))
    }

    fn release(&mut self, count: usize) {
        for index in self.lent.drain(..count) {
            self.ports[usize::from(index)].arena.release(1);
        }
    }

    fn close(&mut self) -> Result<(), Error> {
        // What the filter refuses would count as drops too.
        self.kernel_drops();
        self.closed = true;
        self.ports.iter().try_for_each(|port| net::refuse_packets(&port.socket))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn wait(&mut self, timeout: Duration) {
        net::wait_for(&Vec::from_iter(self.ports.iter().map(|port| &port.socket)), timeout);
    }

    fn kernel_drops(&mut self) -> u64 {
        const WORDS: usize = libc::SK_MEMINFO_DROPS as usize + 1;
        for port in self.ports.iter_mut().filter(|_| !self.closed) {
            if let Ok([.., drops]) =
                sys::option::<WORDS>(&port.socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
            {
                port.drops += u64::from(drops.wrapping_sub(port.drops as u32));
            }
        }
        self.ports.iter().map(|port| port.drops).sum()
    }
}
