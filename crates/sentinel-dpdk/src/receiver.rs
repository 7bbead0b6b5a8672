//! A port's receiving half.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::port::Port;
use crate::sys::{self, BURST};

/// Frames as they come. Each stays as it is, in [`memory`](Self::memory), until it is released.
pub struct Receiver {
    port: Arc<Port>,
    /// Taken from the device, and not yet given out.
    waiting: VecDeque<sys::Frame>,
    lent: VecDeque<sys::Mbuf>,
}

// SAFETY: the buffers belong to this half, and any thread may free them.
unsafe impl Send for Receiver {}

/// An Ethernet frame.
pub struct Frame<'a> {
    /// As much of it as one buffer holds.
    pub captured: &'a [u8],
    /// Its whole length.
    pub sent_len: usize,
    /// Whether the device found its checksums right.
    pub is_verified: bool,
}

impl Receiver {
    pub(crate) fn new(port: Arc<Port>) -> Self {
        Self { port, waiting: VecDeque::with_capacity(BURST), lent: VecDeque::new() }
    }

    /// The memory that frames lie in, which is aligned to pages and lasts as long as this does.
    pub fn memory(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.port.pool.start).expect("the pool is not at address zero");
        NonNull::slice_from_raw_parts(start, self.port.pool.bytes)
    }

    /// The distance between neighbouring buffers.
    pub fn stride(&self) -> usize {
        self.port.pool.stride
    }

    /// The port's own address.
    pub fn mac(&self) -> [u8; 6] {
        self.port.mac
    }

    /// The frames that the device had no room for, or found damaged.
    pub fn drops(&self) -> u64 {
        // SAFETY: the port is started.
        unsafe { sys::sd_drops(self.port.id) }
    }

    /// The next frame, if one has come.
    #[inline]
    pub fn receive(&mut self) -> Option<Frame<'_>> {
        if self.waiting.is_empty() {
            self.take_burst();
        }
        let frame = self.waiting.pop_front()?;
        self.lent.push_back(frame.mbuf);
        Some(Frame {
            // SAFETY: the buffer is ours until `release`, which this borrow holds off.
            captured: unsafe { std::slice::from_raw_parts(frame.data, frame.captured as usize) },
            sent_len: frame.sent as usize,
            is_verified: frame.is_verified,
        })
    }

    /// Vector drivers give nothing for a request of fewer than a few frames, so this asks for many.
    fn take_burst(&mut self) {
        let mut frames = std::mem::MaybeUninit::<[sys::Frame; BURST]>::uninit();
        let start = frames.as_mut_ptr().cast();
        // SAFETY: the queue is this half's alone, and the call fills in as many frames as it says.
        let frames =
            unsafe { std::slice::from_raw_parts(start, sys::sd_receive(self.port.id, start)) };
        // A driver may bring buffers of its own, as mlx5 does with `mprq_en=1`.
        let pool = self.port.pool.start.addr()..self.port.pool.start.addr() + self.port.pool.bytes;
        self.waiting.extend(frames.iter().map(|&frame: &sys::Frame| {
            let captured = if pool.contains(&frame.data.addr()) { frame.captured } else { 0 };
            sys::Frame { captured, ..frame }
        }));
    }

    /// Gives the buffers of the `count` oldest frames back to the device.
    ///
    /// # Panics
    /// If fewer have been received and not released.
    pub fn release(&mut self, count: usize) {
        let (first, second) = self.lent.as_mut_slices();
        let split = count.min(first.len());
        for mbufs in [&mut first[..split], &mut second[..count - split]] {
            // SAFETY: these buffers are ours, and are forgotten below.
            unsafe { sys::rte_pktmbuf_free_bulk(mbufs.as_mut_ptr(), mbufs.len() as u32) };
        }
        self.lent.drain(..count);
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.lent.extend(self.waiting.drain(..).map(|frame| frame.mbuf));
        self.release(self.lent.len());
    }
}
