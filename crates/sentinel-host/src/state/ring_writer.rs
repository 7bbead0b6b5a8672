//! The one writer of a ring.
//!
//! A ring in pinned memory takes ordinary stores, which the GPU sees in order. One in device memory
//! takes direct stores, which may pass earlier ones, and the host never reads it. Either way, the
//! queue's `head` in ordinary memory is the record of what has been written.
#![allow(unsafe_code)]

use std::mem;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use sentinel_kernel::wire::{Control, Mirror, PACKET_WORDS, Ring};

use super::cache;
use super::queue::QueueState;
use crate::os::direct_store::{self, Line};

pub type Words = [u32; PACKET_WORDS];

/// How many slots ahead of the head a line is claimed.
const PREFETCH: u64 = 32;

/// Holds a queue that has been taken, and gives it up when dropped.
pub struct RingWriter {
    ring: Ring,
    head: u64,
    /// The head at the last wait for room.
    demoted: u64,
    /// Whether the mirrors may hold a command.
    mirrored: AtomicBool,
    queue: Arc<QueueState>,
}

/// Where the next command goes, read before anything is written. Where speculative store bypass is
/// off, as in many virtual machines, each load waits for the addresses of the stores before it.
#[derive(Clone, Copy)]
pub struct Cursor {
    ring: Ring,
    pub head: u64,
    queue: NonNull<QueueState>,
}

impl Cursor {
    /// Whether a packet can pass this thread's earlier stores, unless a fence lies between.
    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.ring.is_in_device_memory()
    }
}

impl RingWriter {
    pub fn new(queue: Arc<QueueState>) -> Self {
        Self { ring: queue.ring, head: queue.head(), demoted: 0, mirrored: true.into(), queue }
    }

    #[inline(always)]
    pub fn queue(&self) -> &QueueState {
        &self.queue
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head
    }

    pub fn capacity(&self) -> u64 {
        self.ring.capacity()
    }

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor { ring: self.ring, head: self.head, queue: self.queue().into() }
    }

    /// The position up to which packets may be written before this is called again.
    pub fn next_limit(&mut self) -> u64 {
        if mem::take(self.mirrored.get_mut()) {
            self.queue.status.mirrors.iter().for_each(|mirror| mirror.clear());
        }
        (self.queue.completed() + self.capacity()).min(self.head + Mirror::LIFETIME / 2)
    }

    /// Writes a command, and moves the head past it.
    ///
    /// # Safety
    ///
    /// The cursor must be this writer's present one, and the packets within the limit. They must be
    /// what the opcode's handler decodes, and its buffers must be kept for it.
    #[inline(always)]
    pub unsafe fn write(&mut self, cursor: Cursor, control: Control, packets: &[Words]) {
        let Cursor { ring, mut head, queue } = cursor;
        // SAFETY: this writer has a share of it.
        let queue = unsafe { queue.as_ref() };
        for (index, words) in packets.iter().enumerate() {
            if index > 0 {
                queue.overhead.mark(head);
            }
            let control =
                if index == 0 { control } else { Control::continuation(packets.len() - index) };
            if cursor.is_direct() {
                let slot = ptr::from_ref(ring.slot(head)).cast_mut().cast();
                // SAFETY: only a CPU with the instruction gets such a ring, and a slot is a line of cells.
                unsafe { direct_store::write(slot, &Line(ring.units(head, control, words))) };
            } else {
                ring.write(head, control, words);
            }
            head += 1;
        }
        if !cursor.is_direct() {
            // The GPU read this slot a lap ago, so the line is not ours.
            cache::prepare_to_write(ring.slot(head + PREFETCH));
        }
        self.head = head;
        queue.head.store(head, Release);
    }

    /// Until `position` completes, moves the backlog out of this core's cache, which lets the GPU read
    /// it an eighth faster.
    pub fn demote_backlog(&mut self, position: u64) {
        if self.ring.is_in_device_memory() {
            return;
        }
        let unread = mem::replace(&mut self.demoted, self.head).max(position)..self.head;
        // Newest first, since the oldest may be read before their turn comes.
        for packet in unread.rev().take_while(|_| self.queue.completed() < position) {
            cache::demote(self.ring.slot(packet));
        }
    }

    /// Hurries the last packet on its way, when the caller is about to wait for it.
    #[inline(always)]
    pub fn expedite(&self) {
        let (mirrors, last) = (&self.queue.status.mirrors, self.head.wrapping_sub(1));
        let pending = self.queue.note_wait(self.head);
        if self.ring.is_in_device_memory() {
            return;
        }
        if pending == 1 {
            self.mirrored.store(true, Relaxed);
            mirrors.iter().for_each(|mirror| mirror.reflect(&self.ring, last));
            mirrors.iter().for_each(cache::demote);
        }
        if pending > 0 {
            cache::demote(self.ring.slot(last));
        }
    }
}

impl Drop for RingWriter {
    fn drop(&mut self) {
        self.queue.taken.store(false, Release);
    }
}
