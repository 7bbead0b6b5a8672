//! Socket calls that neither `nix` nor `socket2` wraps.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::libc::{self, c_int};
use socket2::Socket;

/// Sets an option whose value is a sequence of 32-bit words, as most of Linux's structs are.
pub fn set_option<const N: usize>(
    socket: &Socket,
    level: c_int,
    name: c_int,
    value: [u32; N],
) -> io::Result<()> {
    // SAFETY: the options set in this crate through here hold no pointer.
    unsafe { set_raw(socket, level, name, &value) }
}

/// Gives a fan-out group the program that picks each packet's socket.
pub fn set_fanout_program(socket: &Socket, program: &[libc::sock_filter]) -> io::Result<()> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: `filter` points to `len` instructions, which the kernel copies and does not write.
    unsafe { set_raw(socket, libc::SOL_PACKET, libc::PACKET_FANOUT_DATA, &program) }
}

/// # Safety
/// Any pointer that the kernel expects in this option's value must be valid.
unsafe fn set_raw<T>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (pointer, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `pointer` is valid for `len` bytes, and the caller vouches for what they point to.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, len) })?;
    Ok(())
}

/// Reads the first `N` 32-bit words of an option.
pub fn option<const N: usize>(socket: &Socket, level: c_int, name: c_int) -> io::Result<[u32; N]> {
    let mut value = [0; N];
    let (pointer, mut len) = (value.as_mut_ptr().cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, and any bytes make valid words.
    Errno::result(unsafe { libc::getsockopt(socket.as_raw_fd(), level, name, pointer, &mut len) })?;
    Ok(value)
}

/// The MTU of an interface in the socket's network namespace.
pub fn interface_mtu(socket: &Socket, interface: &str) -> io::Result<usize> {
    // SAFETY: `ifreq` is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: SIOCGIFMTU takes an `ifreq` with a terminated name, and fills in `ifru_mtu`.
    unsafe {
        Errno::result(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request))?;
        Ok(request.ifr_ifru.ifru_mtu as usize)
    }
}

/// Whether the socket's network namespace has an interface with this index.
pub fn has_interface(socket: &Socket, index: u32) -> bool {
    // SAFETY: zeros are a valid `ifreq`. SIOCGIFNAME reads its index, and fills in its name.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_ifru.ifru_ifindex = index as c_int;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFNAME as _, &mut request)
    };
    Errno::result(result) != Err(Errno::ENODEV)
}
