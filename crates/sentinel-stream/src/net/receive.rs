//! Many datagrams in one system call, each with its addresses and the time of its arrival.

#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc;
use socket2::Socket;

use super::sys;
use crate::wire::{Datagram, Flow};

/// The most datagrams in one call, so that the GPU starts on the first ones early.
pub(crate) const BURST: usize = 32;

/// Has the kernel say when each datagram came, and to which address.
pub(crate) fn ask_for_details(socket: &Socket, is_ipv4: bool) -> io::Result<()> {
    sys::set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, [1])?;
    match is_ipv4 {
        true => sys::set_option(socket, libc::IPPROTO_IP, libc::IP_PKTINFO, [1]),
        false => sys::set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, [1]),
    }
}

/// Fills up to [`BURST`] cells from a socket on `port`, without blocking. Gives `each` the datagrams,
/// with their stamps in nanoseconds since 1970. Returns whether that emptied the socket.
pub(crate) fn receive<'a>(
    socket: &Socket,
    port: u16,
    cells: impl Iterator<Item = &'a mut [u8]>,
    mut each: impl FnMut(Flow, Datagram<'_>, u64),
) -> io::Result<bool> {
    struct Parts {
        cell: libc::iovec,
        sender: libc::sockaddr_in6,
        control: [u64; 10],
    }
    // SAFETY: these are plain data, for which zeros are valid.
    let (mut parts, mut messages): ([Parts; BURST], [libc::mmsghdr; BURST]) =
        unsafe { std::mem::zeroed() };
    let mut room = 0;
    for ((parts, message), cell) in parts.iter_mut().zip(&mut messages).zip(cells) {
        parts.cell = libc::iovec { iov_base: cell.as_mut_ptr().cast(), iov_len: cell.len() };
        let header = &mut message.msg_hdr;
        (header.msg_iov, header.msg_iovlen) = (&raw mut parts.cell, 1);
        (header.msg_name, header.msg_namelen) =
            ((&raw mut parts.sender).cast(), size_of_val(&parts.sender) as _);
        (header.msg_control, header.msg_controllen) =
            (parts.control.as_mut_ptr().cast(), size_of_val(&parts.control) as _);
        room += 1;
    }
    // With MSG_TRUNC, a datagram that is longer than its cell reports its true length.
    let flags = libc::MSG_DONTWAIT | libc::MSG_TRUNC;
    // SAFETY: the first `room` messages point to memory that is ours, with its true lengths.
    let count = unsafe {
        libc::recvmmsg(
            socket.as_raw_fd(),
            messages.as_mut_ptr(),
            room,
            flags as _,
            std::ptr::null_mut(),
        )
    };
    let count = match Errno::result(count) {
        Err(Errno::EAGAIN) => 0,
        other => other? as usize,
    };
    for (parts, message) in parts.iter().zip(&messages).take(count) {
        let sent_len = message.msg_len as usize;
        // SAFETY: this is the start of a cell, which is still borrowed.
        let captured = unsafe {
            std::slice::from_raw_parts(parts.cell.iov_base.cast(), sent_len.min(parts.cell.iov_len))
        };
        // SAFETY: the kernel has just filled in this message.
        let (to, stamp) = unsafe { details(&message.msg_hdr) };
        each(Flow::new(sender(&parts.sender), to, port), Datagram { captured, sent_len }, stamp);
    }
    Ok(count < room as usize)
}

fn sender(address: &libc::sockaddr_in6) -> IpAddr {
    match i32::from(address.sin6_family) {
        // An IPv4 address lies where this field does.
        libc::AF_INET => Ipv4Addr::from(address.sin6_flowinfo.to_ne_bytes()).into(),
        _ => Ipv6Addr::from(address.sin6_addr.s6_addr).into(),
    }
}

/// A message's destination and stamp.
///
/// # Safety
/// Its control data must be as the kernel left it.
unsafe fn details(message: &libc::msghdr) -> (IpAddr, u64) {
    let (mut to, mut stamp) = (IpAddr::from(Ipv4Addr::UNSPECIFIED), 0);
    // SAFETY: each header that these macros give lies in the control data, before a value of the
    // type that it names.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while let Some(header) = next.as_ref() {
            let value = libc::CMSG_DATA(next);
            match (header.cmsg_level, header.cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) => {
                    let time = value.cast::<libc::timespec>().read_unaligned();
                    stamp = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
                }
                (libc::IPPROTO_IP, libc::IP_PKTINFO) => {
                    let info = value.cast::<libc::in_pktinfo>().read_unaligned();
                    to = info.ipi_addr.s_addr.to_ne_bytes().into();
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    to =
                        value.cast::<libc::in6_pktinfo>().read_unaligned().ipi6_addr.s6_addr.into();
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
    (to, stamp)
}
