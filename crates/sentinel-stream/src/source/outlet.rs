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
use crate::error::During;
use crate::net::{Interface, check_mtu, sys};
use crate::wire::{Header, MacAddress, Route};
use crate::{Error, Geometry};

/// Where to send a stream.
#[derive(Clone, Debug)]
pub enum Destination {
    /// Raw Ethernet frames. Needs CAP_NET_RAW.
    Ethernet {
        /// The interface to send on.
        interface: String,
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

/// One thread's way to a [`Destination`].
pub(super) struct Outlet {
    /// The headers below DQRI for a full fragment and for an image's last.
    framing: [Vec<u8>; 2],
    fragment_bytes: usize,
    sink: Sink,
}

enum Sink {
    Socket(Socket),
    Capture(Capture),
}

impl Outlet {
    pub fn open(destination: &Destination, geometry: &Geometry) -> Result<Self, Error> {
        let framing = |route: &Route, from| {
            if route.vlan.is_some_and(|(id, priority)| id > 4094 || priority > 7) {
                return Err(Error::Setting(
                    "a VLAN is from 0 to 4094, and its priority from 0 to 7".into(),
                ));
            }
            let fragments = [0, geometry.fragments_per_image() - 1];
            Ok(fragments
                .map(|index| route.headers(from, Header::BYTES + geometry.fragment(index).len())))
        };
        let (framing, sink) = match destination {
            Destination::Ethernet { interface, route } => {
                let interface = Interface::named(interface)?;
                let socket = interface.raw_socket(0, geometry)?;
                interface.bind(&socket)?;
                (framing(route, interface.mac())?, Sink::Socket(socket))
            }
            Destination::Udp { to, interface } => {
                (Default::default(), Sink::Socket(udp_socket(*to, interface.as_deref(), geometry)?))
            }
            Destination::Pcap { path, overwrite, route } => (
                framing(route, MacAddress::default())?,
                Sink::Capture(Capture::create(path, *overwrite)?),
            ),
        };
        Ok(Self { framing, fragment_bytes: geometry.fragment_bytes(), sink })
    }

    /// Whether packets have to be sent at their time, as opposed to being stamped with it.
    pub fn is_live(&self) -> bool {
        matches!(self.sink, Sink::Socket(_))
    }

    /// Sends packets, each a DQRI header and pixels, that are due at `due` into the stream.
    pub fn send(&mut self, packets: &[[IoSlice<'_>; 2]], due: Duration) -> Result<(), Error> {
        let frames: Vec<_> = (packets.iter())
            .map(|&[header, pixels]| {
                let framing = &self.framing[usize::from(pixels.len() < self.fragment_bytes)];
                [IoSlice::new(framing), header, pixels]
            })
            .collect();
        match &mut self.sink {
            Sink::Socket(socket) => send_all(socket, &frames).during("send"),
            Sink::Capture(capture) => Ok(capture.write(&frames, due)?),
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        match &mut self.sink {
            Sink::Socket(_) => Ok(()),
            Sink::Capture(capture) => Ok(capture.flush()?),
        }
    }
}

fn udp_socket(
    to: SocketAddr,
    interface: Option<&str>,
    geometry: &Geometry,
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
    check_mtu(format!("the path to {to}"), mtu as usize, geometry, to.ip())?;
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
