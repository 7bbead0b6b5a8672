use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, MultiHeaders, recvmmsg, setsockopt, sockopt};
use socket2::{Domain, InterfaceIndexOrAddress, Socket, Type};

use super::arena::Arena;
use super::{DEFAULT_BUFFER_BYTES, Fragment, Input, Packet, Progress, check_buffer};
use crate::error::During;
use crate::net::{self, Interface, sys};
use crate::wire::{DEFAULT_PORT, Datagram};
use crate::{Error, Geometry};

/// The settings of a [`Udp`] input.
#[derive(Clone, Debug)]
pub struct UdpOptions {
    /// A local address to listen on, or a multicast group to join.
    pub address: SocketAddr,
    /// The interface on which to join a group, in place of the routing table's choice.
    pub interface: Option<String>,
    /// The socket's buffer. Without CAP_NET_ADMIN, `net.core.rmem_max` caps it.
    pub buffer_bytes: usize,
}

impl Default for UdpOptions {
    /// The default port on loopback.
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into();
        Self { address, interface: None, buffer_bytes: DEFAULT_BUFFER_BYTES }
    }
}

/// Packets from a UDP socket, which needs no privilege. The kernel copies each once, into memory
/// that the GPU reads.
pub struct Udp {
    socket: Socket,
    arena: Arena,
    start: Instant,
    drained: Duration,
    /// The drops so far, whose low 32 bits are the kernel's counter.
    drops: u64,
    closed: bool,
}

impl Udp {
    /// Enough for the packets that the GPU has yet to read.
    const ARENA_BYTES: usize = 16 << 20;
    /// The most datagrams in one system call, so that the GPU starts on the first ones early.
    const BURST: usize = 32;

    /// Binds the socket.
    pub fn open(geometry: &Geometry, options: &UdpOptions) -> Result<Self, Error> {
        let UdpOptions { address, ref interface, buffer_bytes } = *options;
        check_buffer(buffer_bytes)?;
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)
            .during("open a UDP socket")?;
        // The kernel doubles the size that it is given, and holds the result in an `int`.
        let size = (buffer_bytes / 2).min(i32::MAX as usize / 2);
        (setsockopt(&socket, sockopt::RcvBufForce, &size))
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &size))
            .during("size the socket's buffer")?;
        if address.ip().is_multicast() {
            let index =
                interface.as_deref().map(Interface::named).transpose()?.map_or(0, |i| i.index());
            join(&socket, address.ip(), index)
                .during(format!("join the group {}", address.ip()))?;
        } else if interface.is_some() {
            return Err(Error::Setting(format!("{} is no multicast group", address.ip())));
        }
        socket.bind(&address.into()).during(format!("listen on {address}"))?;
        let arena = Arena::new(geometry, Self::ARENA_BYTES / Arena::cell_bytes(geometry))?;
        Ok(Self {
            socket,
            arena,
            start: Instant::now(),
            drained: Duration::ZERO,
            drops: 0,
            closed: false,
        })
    }

    /// The address that is bound, with the port that was chosen if it was given as 0.
    pub fn address(&self) -> Result<SocketAddr, Error> {
        let address = self.socket.local_addr().during("read the socket's address")?;
        Ok(address.as_socket().expect("an IP socket has an IP address"))
    }

    /// The size of the socket's buffer, as the kernel granted it.
    pub fn buffer_bytes(&self) -> Result<usize, Error> {
        self.socket.recv_buffer_size().during("read the size of the socket's buffer")
    }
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

// SAFETY: payloads lie in the arena, which keeps each untouched while it is lent.
#[allow(unsafe_code)]
unsafe impl Input for Udp {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        self.arena.memory()
    }

    fn stride(&self) -> usize {
        self.arena.stride
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        let before = self.start.elapsed();
        let mut cells: Vec<_> = self
            .arena
            .free_cells()
            .take(limit.min(Self::BURST))
            .map(|cell| [IoSliceMut::new(cell)])
            .collect();
        let room = cells.len();
        let mut headers = MultiHeaders::<()>::preallocate(room, None);
        // With MSG_TRUNC, a datagram that is longer than its cell reports its true length.
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_TRUNC;
        let known = packets.len();
        let received = recvmmsg(self.socket.as_raw_fd(), &mut headers, &mut cells, flags, None);
        if !matches!(received, Err(Errno::EAGAIN)) {
            let time = self.start.elapsed();
            packets.extend(received.during("receive")?.map(|message| {
                let captured = message.iovs().next().unwrap_or_default();
                Packet {
                    time,
                    fragment: Fragment::parse(Datagram { captured, sent_len: message.bytes }, 0),
                }
            }));
        }
        let count = packets.len() - known;
        self.arena.lend(count);
        if count < room {
            if self.closed {
                return Ok(Progress::Ended);
            }
            self.drained = before;
        }
        Ok(Progress::Drained(self.drained))
    }

    fn release(&mut self, count: usize) {
        self.arena.release(count);
    }

    fn close(&mut self) -> Result<(), Error> {
        // What the filter refuses would count as drops too.
        self.kernel_drops();
        self.closed = true;
        net::refuse_packets(&self.socket)
    }

    fn is_live(&self) -> bool {
        true
    }

    fn wait(&mut self, timeout: Duration) {
        net::wait_for(&[&self.socket], timeout);
    }

    fn kernel_drops(&mut self) -> u64 {
        const WORDS: usize = libc::SK_MEMINFO_DROPS as usize + 1;
        if !self.closed
            && let Ok([.., drops]) =
                sys::option::<WORDS>(&self.socket, libc::SOL_SOCKET, libc::SO_MEMINFO)
        {
            self.drops += u64::from(drops.wrapping_sub(self.drops as u32));
        }
        self.drops
    }
}
