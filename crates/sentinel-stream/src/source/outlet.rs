//! Where a source's packets go.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, MultiHeaders, sendmmsg};
use socket2::{Domain, Socket, Type};

use super::capture::Capture;
use crate::Error;
use crate::error::During;
use crate::format::Format;
use crate::net::{DpdkDevice, Interface, check_mtu, sys};
use crate::wire::{MacAddress, Route};

/// Where to send a stream. A format with two ports also sends to the port after the one given.
#[derive(Clone, Debug)]
pub enum Destination {
    /// Raw Ethernet frames. Needs CAP_NET_RAW.
    Ethernet {
        /// The interface to send on.
        interface: String,
        /// The addresses in each frame.
        route: Route,
    },
    /// Raw Ethernet frames through DPDK, from one thread. Needs the feature `dpdk`.
    Dpdk {
        /// The device to send on.
        device: DpdkDevice,
        /// The addresses in each frame.
        route: Route,
    },
    /// UDP datagrams, which are never fragmented.
    Udp {
        /// A host or a multicast group.
        to: SocketAddr,
        /// The interface to send on, in place of the routing table's choice.
        interface: Option<String>,
    },
    /// A capture file of Ethernet frames.
    Pcap {
        /// The file to create.
        path: PathBuf,
        /// Whether to replace it if it exists.
        overwrite: bool,
        /// The addresses in each frame.
        route: Route,
    },
}

/// A datagram to send.
pub(super) struct Parcel<'a> {
    pub header: &'a [u8],
    pub pixels: &'a [u8],
    pub second_port: bool,
}

/// One thread's way to a [`Destination`].
pub(super) struct Outlet {
    framing: Framing,
    sink: Sink,
}

/// Makes the headers below the format's, if the outlet sends whole frames.
#[derive(Default)]
struct Framing {
    route: Option<(Route, MacAddress)>,
    /// Those made so far, each for a port and a length. A format has only a few.
    made: Vec<((bool, usize), Vec<u8>)>,
}

enum Sink {
    Raw(Socket),
    #[cfg(feature = "dpdk")]
    Dpdk(sentinel_dpdk::Sender),
    /// One for each port.
    Udp(Vec<Socket>),
    Capture(Capture),
}

impl Framing {
    const MAX_KEPT: usize = 256;

    fn new(route: &Route, from: MacAddress) -> Result<Self, Error> {
        if route.vlan.is_some_and(|(id, priority)| id > 4094 || priority > 7) {
            return Err(Error::Setting(
                "a VLAN is from 0 to 4094, and its priority from 0 to 7".into(),
            ));
        }
        Ok(Self { route: Some((*route, from)), made: Vec::new() })
    }

    /// The parts of each parcel's frame.
    fn frames<'a>(&'a mut self, parcels: &[Parcel<'a>]) -> Vec<[IoSlice<'a>; 3]> {
        let key =
            |parcel: &Parcel<'_>| (parcel.second_port, parcel.header.len() + parcel.pixels.len());
        if self.made.len() > Self::MAX_KEPT {
            self.made.clear();
        }
        for (second_port, len) in parcels.iter().map(key) {
            if let Some((route, from)) = self.route
                && self.made.iter().all(|(made, _)| *made != (second_port, len))
            {
                self.made.push(((second_port, len), route.port(second_port).headers(from, len)));
            }
        }
        let frame = |parcel: &Parcel<'a>| {
            let framing = self.made.iter().find(|(made, _)| *made == key(parcel));
            [framing.map_or(&[][..], |(_, bytes)| bytes), parcel.header, parcel.pixels]
                .map(IoSlice::new)
        };
        parcels.iter().map(frame).collect()
    }
}

impl Outlet {
    pub fn open(destination: &Destination, format: &dyn Format, ports: u16) -> Result<Self, Error> {
        let (framing, sink) = match destination {
            Destination::Ethernet { interface, route } => {
                let interface = Interface::named(interface)?;
                let socket = interface.raw_socket(0, format)?;
                interface.bind(&socket)?;
                (Framing::new(route, interface.mac())?, Sink::Raw(socket))
            }
            #[cfg(feature = "dpdk")]
            Destination::Dpdk { device, route } => {
                let (_, mut sender) = sentinel_dpdk::open(&device.port_for(format)?)?;
                let framing = Framing::new(route, MacAddress(sender.mac()))?;
                sender.wait_for_link()?;
                (framing, Sink::Dpdk(sender))
            }
            #[cfg(not(feature = "dpdk"))]
            Destination::Dpdk { .. } => return Err(Error::NoDpdk),
            Destination::Udp { to, interface } => {
                let socket = |index| {
                    let mut to = *to;
                    to.set_port(to.port().wrapping_add(index));
                    udp_socket(to, interface.as_deref(), format)
                };
                (Framing::default(), Sink::Udp((0..ports).map(socket).collect::<Result<_, _>>()?))
            }
            Destination::Pcap { path, overwrite, route } => (
                Framing::new(route, MacAddress::default())?,
                Sink::Capture(Capture::create(path, *overwrite)?),
            ),
        };
        Ok(Self { framing, sink })
    }

    /// Whether packets have to be sent at their time, as opposed to being stamped with it.
    pub fn is_live(&self) -> bool {
        !matches!(self.sink, Sink::Capture(_))
    }

    /// Sends datagrams that are due at `due` into the stream.
    pub fn send(&mut self, parcels: &[Parcel<'_>], due: Duration) -> Result<(), Error> {
        let frames = self.framing.frames(parcels);
        match &mut self.sink {
            Sink::Raw(socket) => send_all(socket, &frames).during("send"),
            #[cfg(feature = "dpdk")]
            Sink::Dpdk(sender) => Ok(sender.send(&frames)?),
            Sink::Udp(sockets) => {
                sockets.iter().zip([false, true]).try_for_each(|(socket, is_second)| {
                    let own = frames
                        .iter()
                        .zip(parcels)
                        .filter(|(_, parcel)| parcel.second_port == is_second);
                    send_all(socket, &Vec::from_iter(own.map(|(frame, _)| *frame))).during("send")
                })
            }
            Sink::Capture(capture) => Ok(capture.write(&frames, due)?),
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        match &mut self.sink {
            Sink::Capture(capture) => Ok(capture.flush()?),
            _ => Ok(()),
        }
    }
}

fn udp_socket(
    to: SocketAddr,
    interface: Option<&str>,
    format: &dyn Format,
) -> Result<Socket, Error> {
    let socket =
        Socket::new(Domain::for_address(to), Type::DGRAM, None).during("open a UDP socket")?;
    if let Some(name) = interface {
        Interface::named(name)?;
        socket.bind_device(Some(name.as_bytes())).during(format!("bind to {name}"))?;
    }
    socket.connect(&to.into()).during(format!("send to {to}"))?;
    let (level, discover, path_mtu) = match to {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_MTU_DISCOVER, libc::IP_MTU),
        SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_MTU),
    };
    sys::set_option(&socket, level, discover, [libc::IP_PMTUDISC_DO as u32])
        .during("forbid IP fragments")?;
    let [mtu] = sys::option(&socket, level, path_mtu).during("read the MTU")?;
    check_mtu(format!("the path to {to}"), mtu as usize, format, to.ip())?;
    Ok(socket)
}

fn send_all(socket: &Socket, mut frames: &[[IoSlice<'_>; 3]]) -> nix::Result<()> {
    let mut headers = MultiHeaders::<()>::preallocate(frames.len(), None);
    let addresses = vec![None; frames.len()];
    while !frames.is_empty() {
        match sendmmsg(socket.as_raw_fd(), &mut headers, frames, &addresses, [], MsgFlags::empty())
        {
            Ok(sent) => frames = &frames[sent.count()..],
            // A full queue, a signal, or word that an earlier datagram found no listener.
            Err(Errno::ENOBUFS | Errno::EINTR | Errno::ECONNREFUSED) => std::thread::yield_now(),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
