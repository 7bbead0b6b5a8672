//! What sources and inputs need from Linux's network stack.

mod dpdk;
mod interface;
pub(crate) mod receive;
pub(crate) mod sys;

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsFd;
use std::time::Duration;

pub use dpdk::DpdkDevice;
pub(crate) use interface::Interface;
use nix::libc::BPF_RET;
use nix::poll::{PollFd, PollFlags, ppoll};
use socket2::{SockFilter, Socket};

use crate::Error;
use crate::error::During;
use crate::format::Format;

/// The MTU that carries this format's largest packets to `address` in one piece.
pub fn mtu_needed(format: &dyn Format, address: IpAddr) -> usize {
    let ip_and_udp = if address.is_ipv4() { 20 + 8 } else { 40 + 8 };
    let size = format.packet_size();
    ip_and_udp + size.header + size.payload
}

/// Any IPv4 address, for frames whose address is not known.
pub(crate) const IPV4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

pub(crate) fn check_mtu(
    link: String,
    mtu: usize,
    format: &dyn Format,
    address: IpAddr,
) -> Result<(), Error> {
    let (needed, size) = (mtu_needed(format, address), format.packet_size());
    if size.is_exact && mtu < needed {
        return Err(Error::Mtu { link, mtu, needed, fragment_bytes: size.payload });
    }
    Ok(())
}

/// Makes a socket drop every packet from now on.
pub(crate) fn refuse_packets(socket: &Socket) -> Result<(), Error> {
    socket.attach_filter(&[SockFilter::new(BPF_RET as u16, 0, 0, 0)]).during("set a packet filter")
}

/// Blocks until one of `sockets` is readable, or a signal or `timeout` ends the wait.
pub(crate) fn wait_for(sockets: &[&Socket], timeout: Duration) {
    let mut polled: Vec<_> =
        sockets.iter().map(|s| PollFd::new(s.as_fd(), PollFlags::POLLIN)).collect();
    let _ = ppoll(&mut polled, Some(timeout.into()), None);
    for (socket, polled) in sockets.iter().zip(&polled) {
        // A link that went down leaves an error, which would end every later wait at once.
        if polled.revents().is_some_and(|events| events.contains(PollFlags::POLLERR)) {
            let _ = socket.take_error();
        }
    }
}
