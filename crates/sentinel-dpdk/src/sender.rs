//! A port's sending half.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::port::Port;
use crate::sys::{self, BURST};

/// How long a link may be down, or take nothing.
const PATIENCE: Duration = Duration::from_secs(10);

/// Sends Ethernet frames.
pub struct Sender {
    port: Arc<Port>,
    unsent: Vec<sys::Mbuf>,
    is_up: bool,
}

// SAFETY: the buffers belong to this half, and any thread may free them.
unsafe impl Send for Sender {}

impl Sender {
    pub(crate) fn new(port: Arc<Port>) -> Self {
        Self { port, unsent: Vec::with_capacity(BURST), is_up: false }
    }

    /// The port's own address.
    pub fn mac(&self) -> [u8; 6] {
        self.port.mac
    }

    /// Waits until the link is up. A card takes seconds, and drops what it is given before.
    pub fn wait_for_link(&mut self) -> io::Result<()> {
        if !self.is_up {
            // SAFETY: the port is started.
            retry("the DPDK device's link is down", || unsafe { sys::sd_is_up(self.port.id) })?;
            self.is_up = true;
        }
        Ok(())
    }

    /// Sends frames that are each given in pieces, waiting for room if need be.
    pub fn send<'a>(&mut self, frames: &[impl AsRef<[IoSlice<'a>]>]) -> io::Result<()> {
        self.wait_for_link()?;
        for burst in frames.chunks(BURST) {
            burst.iter().try_for_each(|pieces| self.copy(pieces.as_ref()))?;
            retry("the DPDK device takes no frames", || {
                // SAFETY: the queue is this half's alone, and owns the buffers that it takes.
                let sent = unsafe {
                    sys::sd_send(self.port.id, self.unsent.as_mut_ptr(), self.unsent.len())
                };
                self.unsent.drain(..sent);
                self.unsent.is_empty()
            })?;
        }
        Ok(())
    }

    fn copy(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<()> {
        let bytes: usize = pieces.iter().map(|piece| piece.len()).sum();
        if bytes > self.port.frame_bytes {
            return Err(io::Error::other(format!("a frame of {bytes} bytes is over the MTU")));
        }
        let mut place = std::ptr::null_mut();
        retry("every DPDK buffer is in use", || {
            // SAFETY: the pool is live, and its buffers hold `frame_bytes`.
            let mbuf = unsafe { sys::sd_allocate(&self.port.pool, bytes as u16, &mut place) };
            self.unsent.extend(Some(mbuf).filter(|mbuf| !mbuf.is_null()));
            !mbuf.is_null()
        })?;
        for piece in pieces {
            // SAFETY: the buffer is ours, and has room for all the pieces.
            unsafe {
                place.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                place = place.add(piece.len());
            }
        }
        Ok(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // SAFETY: these buffers are ours.
        unsafe { sys::rte_pktmbuf_free_bulk(self.unsent.as_mut_ptr(), self.unsent.len() as u32) };
        // Stopping a port discards its queue, and not every driver tells when that is empty.
        if self.is_up {
            thread::sleep(Duration::from_millis(200));
        }
    }
}

fn retry(trouble: &str, mut attempt: impl FnMut() -> bool) -> io::Result<()> {
    let mut since = None;
    while !attempt() {
        if since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Err(io::Error::new(
                ErrorKind::TimedOut,
                format!("{trouble} after {PATIENCE:?}"),
            ));
        }
        thread::sleep(Duration::from_micros(20));
    }
    Ok(())
}
