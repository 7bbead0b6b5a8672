//! Sockets that connect to a listener and never ask for anything.
//!
//! UCX accepts them on a thread of its own, with no limit or deadline, and logs without pause once
//! it is out of descriptors. It does not show them, so they are found among the process's
//! descriptors and shut down. UCX then closes them as it would after the peer's own hanging up.

use std::collections::HashMap;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};
use std::{io, mem};

use nix::dir::Dir;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::socket::{SockType, SockaddrStorage, getsockname, getsockopt, sockopt};
use nix::sys::stat::Mode;

use crate::worker::ip_address;

/// The most that may wait at once: twice what real clients need, and far below the usual limit of
/// 1024 descriptors.
const MAX_WAITING: usize = 128;

/// It opens its own descriptors beforehand, so that it works when there are none left.
pub(crate) struct Strangers {
    descriptors: Dir,
    /// Made to refer to each socket in turn. UCX may close its own descriptor at any time.
    probe: TcpStream,
    /// For each peer, since when it has waited, or `None` once it is accepted.
    peers: HashMap<SocketAddr, Option<Instant>>,
}

impl Strangers {
    pub fn new() -> io::Result<Self> {
        let descriptors = Dir::open("/proc/self/fd", OFlag::O_CLOEXEC, Mode::empty())?;
        let probe = OwnedFd::from(std::fs::File::open("/proc/self/fd")?).into();
        Ok(Self { descriptors, probe, peers: HashMap::new() })
    }

    pub fn welcome(&mut self, peer: Option<SocketAddr>) {
        self.peers.extend(peer.map(|peer| (peer, None)));
    }

    pub fn evict(&mut self, listener: SocketAddr, patience: Duration) {
        let entries = self.descriptors.iter().flatten();
        let descriptors: Vec<RawFd> =
            entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect();
        let (known, now) = (mem::take(&mut self.peers), Instant::now());
        let mut waiting = Vec::new();
        for descriptor in descriptors {
            if let Some(peer) = self.look_at(descriptor, listener) {
                let since = known.get(&peer).copied().unwrap_or(Some(now));
                self.peers.insert(peer, since);
                waiting.extend(since.map(|since| (since, descriptor, peer)));
            }
        }
        waiting.sort_unstable();
        let excess = waiting.len().saturating_sub(MAX_WAITING);
        for (rank, (since, descriptor, peer)) in waiting.into_iter().enumerate() {
            let is_due = rank < excess || now - since >= patience;
            if is_due && self.look_at(descriptor, listener) == Some(peer) {
                let _ = self.probe.shutdown(Shutdown::Both);
            }
        }
        // Otherwise the probe would keep the last socket open.
        self.point_at(self.descriptors.as_raw_fd());
    }

    /// If `descriptor` is a connection to `listener`, points the probe at it and returns its peer.
    fn look_at(&self, descriptor: RawFd, listener: SocketAddr) -> Option<SocketAddr> {
        let is_ours = |local: SocketAddr| {
            local.port() == listener.port()
                && local.is_ipv4() == listener.is_ipv4()
                && (listener.ip().is_unspecified() || local.ip() == listener.ip())
        };
        // Asked first of the descriptor itself, since closing a copy of a file drops its locks.
        let local = ip_address(&getsockname::<SockaddrStorage>(descriptor).ok()?)?;
        let found = is_ours(local)
            && descriptor != self.probe.as_raw_fd()
            && self.point_at(descriptor)
            && self.probe.local_addr().is_ok_and(is_ours)
            && getsockopt(&self.probe, sockopt::SockType) == Ok(SockType::Stream);
        found.then(|| self.probe.peer_addr().ok())?
    }

    fn point_at(&self, descriptor: RawFd) -> bool {
        // SAFETY: it replaces only the probe, which is ours, and fails if `descriptor` has closed.
        unsafe { libc::dup3(descriptor, self.probe.as_raw_fd(), libc::O_CLOEXEC) >= 0 }
    }
}
