//! The one writer of a ring.
//!
//! A submit compares two numbers, stamps each buffer, and writes 64 bytes. Everything else (a full
//! ring, a buffer that another queue has used, tracing, a parked kernel) is out of line.
#![allow(unsafe_code)]

use std::mem;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use sentinel_kernel::internal::Extent;
use sentinel_kernel::wire::{Control, Kind, MAX_QUEUES, Mirror, PACKET_WORDS, Ring};

use super::cache;
use crate::buffer::Tracker;
use crate::channel::Channel;
use crate::residency::Session;
use crate::shared::Shared;
use crate::{Error, Result, Ticket};

pub type Words = [u32; PACKET_WORDS];

/// How many slots ahead of the head a line is claimed.
const PREFETCH: u64 = 32;

/// What to do about a full ring.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    Wait,
    Refuse,
}

pub struct Producer {
    ring: Ring,
    head: u64,
    /// The head may move up to here with no further checks.
    limit: u64,
    /// The head at the last wait for room.
    handed_over: u64,
    /// The blocks of the bus.
    pub blocks: u32,
    /// Whether the mirrors may hold a command.
    mirrored: AtomicBool,
    /// Part of `shared`.
    channel: NonNull<Channel>,
    pub shared: Arc<Shared>,
    /// For each other queue, the position that the next command must come after.
    needs: [u64; MAX_QUEUES],
    /// For each other queue, the position that this one already comes after.
    follows: [u64; MAX_QUEUES],
    /// The queues whose need is greater, a bit for each.
    unmet: u32,
    /// Whether the next command has a buffer of another bus.
    stranger: bool,
    pub session: Arc<Session>,
}

// SAFETY: the pointer acts as a `&Channel`, which is `Sync`.
unsafe impl Send for Producer {}
// SAFETY: as above.
unsafe impl Sync for Producer {}

/// The tracker of a handle's buffer, if it has one.
#[inline(always)]
fn tracker(extent: &Extent) -> Option<&Tracker> {
    // SAFETY: the pointer comes only from a `Slice`, and its borrow of the buffer lasts as long as the handle.
    unsafe { extent.tracker.cast::<Tracker>().as_ref() }
}

/// Where the next command goes, read before anything is written. Where speculative store bypass is
/// off, as in many virtual machines, each load waits for the addresses of the stores before it.
#[derive(Clone, Copy)]
pub struct Cursor {
    ring: Ring,
    head: u64,
    channel: NonNull<Channel>,
}

impl Cursor {
    /// As [`Producer::stamp`], for a buffer that only this queue has used.
    #[inline(always)]
    pub fn stamp_alone(self, extent: Extent, writes: bool, control: Control) {
        if let Some(tracker) = tracker(&extent) {
            tracker.stamp_at_home(self.head + u64::from(control.packets()), writes);
        }
    }
}

impl Producer {
    pub fn new(session: Arc<Session>) -> Result<Self> {
        let shared = Arc::clone(&session.shared);
        let channel = session.shared.take_channel()?;
        Ok(Self {
            ring: channel.ring,
            head: channel.head(),
            limit: 0,
            handed_over: 0,
            blocks: shared.config.blocks,
            mirrored: AtomicBool::new(true),
            channel: channel.into(),
            shared,
            needs: [0; MAX_QUEUES],
            follows: [0; MAX_QUEUES],
            unmet: 0,
            stranger: false,
            session,
        })
    }

    #[inline(always)]
    pub fn channel(&self) -> &Channel {
        // SAFETY: `shared` keeps its channels for as long as it lives.
        unsafe { self.channel.as_ref() }
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.head
    }

    /// A ticket for the last `packets`.
    #[inline(always)]
    pub fn ticket(&self, packets: u32) -> Ticket {
        Ticket {
            bus: Arc::as_ptr(&self.shared) as usize,
            end: self.head,
            queue: self.channel().index as u32,
            packets,
        }
    }

    #[inline(always)]
    pub fn cursor(&self) -> Cursor {
        Cursor { ring: self.ring, head: self.head, channel: self.channel }
    }

    /// Whether the command needs no more checks.
    #[inline(always)]
    pub fn has_room(&self, control: Control) -> bool {
        self.head + u64::from(control.packets()) <= self.limit
    }

    /// Whether this queue has used the buffer and no other has, or it is not tracked.
    #[inline(always)]
    pub fn is_sole_user(&self, extent: Extent) -> bool {
        tracker(&extent).is_none_or(|tracker| tracker.is_only_used_by(self.channel()))
    }

    /// Notes that the next command reads or writes a buffer.
    #[inline(always)]
    pub fn will_use(&mut self, extent: Extent, writes: bool) {
        if let Some(tracker) = tracker(&extent)
            && !tracker.is_only_used_by(self.channel())
        {
            self.will_share(tracker, writes);
        }
    }

    #[cold]
    fn will_share(&mut self, tracker: &Tracker, writes: bool) {
        if !tracker.belongs_to(&self.shared) {
            (self.stranger, self.limit) = (true, 0);
            return;
        }
        tracker.admit(self.channel());
        for (queue, position) in tracker.conflicts(writes) {
            self.will_follow(queue, position);
        }
    }

    /// Notes that the next command must come after `position` on another queue.
    pub fn will_follow(&mut self, queue: usize, position: u64) {
        if queue != self.channel().index && position > self.follows[queue].max(self.needs[queue]) {
            self.needs[queue] = position;
            self.unmet |= 1 << queue;
            self.limit = 0;
        }
    }

    /// Has later commands wait again for what earlier ones did, and so meet its failures again.
    pub fn forget_waits(&mut self) {
        self.follows = [0; MAX_QUEUES];
    }

    /// Makes room for the next command, after any waits for what it needs.
    #[inline(always)]
    pub fn reserve(&mut self, control: Control, when_full: WhenFull) -> Result<()> {
        if self.has_room(control) { Ok(()) } else { self.prepare(control, when_full) }
    }

    #[cold]
    fn prepare(&mut self, control: Control, when_full: WhenFull) -> Result<()> {
        let prepared = self
            .meet_needs(when_full)
            .and_then(|()| self.make_room(control.packets().into(), when_full));
        (self.needs, self.unmet, self.stranger) = ([0; MAX_QUEUES], 0, false);
        let channel = self.channel();
        if channel.trace.is_on() {
            if prepared.is_ok() && !control.is(Kind::Wait) {
                channel.trace.note(&self.shared, self.head, control.opcode());
            }
            self.limit = 0;
        }
        prepared
    }

    fn meet_needs(&mut self, when_full: WhenFull) -> Result<()> {
        if self.stranger {
            return Err(Error::NotOurs("buffer"));
        }
        while self.unmet != 0 {
            let queue = self.unmet.trailing_zeros() as usize;
            let (other, position) = (self.shared.channel(queue), self.needs[queue]);
            // Even a wait that is over carries a failure across.
            if other.completed() < position || other.status.failed_before(position) {
                self.make_room(1, when_full)?;
                self.write_wait(queue as u32, position);
            }
            self.follows[queue] = position;
            self.unmet &= self.unmet - 1;
        }
        Ok(())
    }

    fn make_room(&mut self, packets: u64, when_full: WhenFull) -> Result<()> {
        let (capacity, end) = (self.ring.capacity(), self.head + packets);
        if packets > capacity {
            return Err(Error::Invalid(format!(
                "a command of {packets} packets does not fit a ring of {capacity}: raise the capacity"
            )));
        }
        self.shared.alive()?;
        if self.channel().completed() + capacity < end {
            match when_full {
                WhenFull::Refuse => return Err(Error::Full),
                WhenFull::Wait => self.wait_for_position(end - capacity)?,
            }
        }
        let channel = self.channel();
        self.limit = (channel.completed() + capacity).min(self.head + Mirror::LIFETIME / 2);
        if mem::take(self.mirrored.get_mut()) {
            self.channel().status.mirrors.iter().for_each(|mirror| mirror.clear());
        }
        Ok(())
    }

    /// Waits for the GPU, and meanwhile moves the backlog out of this core's cache, which lets the
    /// GPU read it an eighth faster.
    fn wait_for_position(&mut self, position: u64) -> Result<()> {
        let unread = mem::replace(&mut self.handed_over, self.head).max(position)..self.head;
        let is_reached = || self.channel().completed() >= position;
        // Newest first, since the oldest may be read before their turn comes.
        for packet in unread.rev().take_while(|_| !is_reached()) {
            cache::hand_over(self.ring.slot(packet));
        }
        self.shared.wait_until(self.shared.config.timeout, is_reached)
    }

    /// Stamps a buffer that `will_use` was told of with the end of the next `packets`.
    #[inline(always)]
    pub fn stamp(&self, extent: Extent, writes: bool, packets: u32) {
        if let Some(tracker) = tracker(&extent) {
            if writes {
                tracker.supersede(&self.shared);
            }
            tracker.stamp(self.channel(), self.head + u64::from(packets), writes);
        }
    }

    /// Writes a command that has been reserved and stamped.
    ///
    /// # Safety
    ///
    /// The cursor must be this producer's present one. The packets must be what the opcode's handler
    /// decodes, and its buffers must be kept for it.
    #[inline(always)]
    pub unsafe fn write(&mut self, cursor: Cursor, control: Control, packets: &[Words]) {
        let Cursor { ring, mut head, channel } = cursor;
        // SAFETY: as in `channel`.
        let channel = unsafe { channel.as_ref() };
        for (index, words) in packets.iter().enumerate() {
            if index > 0 {
                channel.overhead.mark(head);
            }
            ring.write(
                head,
                if index == 0 { control } else { Control::continuation(packets.len() - index) },
                words,
            );
            head += 1;
        }
        // The GPU read this slot a lap ago, so the line is not ours.
        cache::prepare_to_write(ring.slot(head + PREFETCH));
        self.head = head;
        channel.head.store(head, Release);
        if self.shared.handshake.needs_waking(&self.shared.signals) {
            // If the launch fails the bus is dead, which every wait reports.
            let _ = self.shared.wake();
        }
    }

    /// Writes a packet that is not a command, for which there is room.
    fn write_overhead(&mut self, control: Control, value: u64) {
        let mut words = Words::default();
        words[..2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
        self.channel().overhead.mark(self.head + 1);
        // SAFETY: neither a wait nor a no-op has a buffer.
        unsafe { self.write(self.cursor(), control, &[words]) };
    }

    /// Writes a wait, for which there is room, until the word that `target` names reaches `value`.
    pub fn write_wait(&mut self, target: u32, value: u64) {
        self.write_overhead(Control::new(Kind::Wait, target, 1), value);
    }

    /// Submits the waits that have been noted, and makes room for one more packet.
    pub fn reserve_wait(&mut self) -> Result<()> {
        self.reserve(Control::new(Kind::Wait, 0, 1), WhenFull::Wait)
    }

    /// Moves the head on by a packet that does nothing and is not counted.
    #[cold]
    pub fn pad(&mut self) -> Result<()> {
        self.reserve_wait()?;
        self.write_overhead(Control::new(Kind::Thread, 0, 1), 0);
        Ok(())
    }

    /// Hurries the last packet on its way, when the caller is about to wait for it.
    #[inline(always)]
    pub fn hand_over(&self) {
        let (channel, last) = (self.channel(), self.head.wrapping_sub(1));
        let pending = channel.note_wait(self.head);
        if pending == 1 {
            self.mirrored.store(true, Relaxed);
            channel.status.mirrors.iter().for_each(|mirror| mirror.reflect(&self.ring, last));
            channel.status.mirrors.iter().for_each(cache::hand_over);
        }
        if pending > 0 {
            cache::hand_over(self.ring.slot(last));
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.channel().taken.store(false, Release);
    }
}
