use std::io::ErrorKind;
use std::os::fd::AsRawFd;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{LinkAddr, bind};
use socket2::{Domain, Protocol, Socket, Type};

use super::{IPV4, check_mtu, sys};
use crate::Error;
use crate::error::During;
use crate::format::Format;
use crate::wire::MacAddress;

/// A network interface that is up.
#[derive(Debug)]
pub(crate) struct Interface {
    name: String,
    address: LinkAddr,
    /// When it was last seen to exist, in nanoseconds on its user's clock.
    checked: u64,
}

impl Interface {
    pub fn named(name: &str) -> Result<Self, Error> {
        let mut others = Vec::new();
        for entry in getifaddrs().during("list the network interfaces")? {
            let Some(&address) = entry.address.as_ref().and_then(|a| a.as_link_addr()) else {
                continue;
            };
            if entry.interface_name != name {
                others.push(entry.interface_name);
            } else if entry.flags.contains(InterfaceFlags::IFF_UP) {
                return Ok(Self { name: entry.interface_name, address, checked: 0 });
            } else {
                return Err(Error::Setting(format!("the interface {name} is down")));
            }
        }
        let others = others.join(", ");
        Err(Error::Setting(format!("there is no interface {name}; this host has {others}")))
    }

    pub fn index(&self) -> u32 {
        self.address.ifindex() as u32
    }

    pub fn mac(&self) -> MacAddress {
        MacAddress(self.address.addr().unwrap_or_default())
    }

    /// An unbound AF_PACKET socket that receives `protocol`, once the MTU is known to suffice.
    pub fn raw_socket(&self, protocol: u16, format: &dyn Format) -> Result<Socket, Error> {
        let protocol = Protocol::from(i32::from(protocol.to_be()));
        let socket = match Socket::new(Domain::PACKET, Type::RAW, Some(protocol)) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(Error::NoCapNetRaw);
            }
            other => other.during("open an AF_PACKET socket")?,
        };
        check_mtu(self.name.clone(), self.mtu(&socket)?, format, IPV4)?;
        Ok(socket)
    }

    pub fn mtu(&self, socket: &Socket) -> Result<usize, Error> {
        sys::interface_mtu(socket, &self.name).during("read the MTU")
    }

    /// Fails if it has been removed, which leaves a socket deaf even if another takes its name.
    /// It looks ten times a second at most.
    #[inline]
    pub fn check_it_exists(&mut self, socket: &Socket, now: u64) -> Result<(), Error> {
        if now - self.checked > 100_000_000 {
            self.checked = now;
            if !sys::has_interface(socket, self.index()) {
                return Err(Error::InterfaceGone(self.name.clone()));
            }
        }
        Ok(())
    }

    pub fn bind(&self, socket: &Socket) -> Result<(), Error> {
        bind(socket.as_raw_fd(), &self.address).during(format!("bind to {}", self.name))
    }
}
