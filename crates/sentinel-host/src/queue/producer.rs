//! Makes room for each command, and orders it after other queues' uses of its buffers.
//!
//! A submit compares two numbers, stamps each buffer, and writes 64 bytes. Everything else (a full
//! ring, a buffer that another queue has used, tracing, a parked kernel) is out of line.
#![allow(unsafe_code)]

use std::sync::Arc;

use sentinel_kernel::internal::Extent;
use sentinel_kernel::wire::{Control, Kind, MAX_QUEUES};

use super::data::Arenas;
use super::hazards::Hazards;
use crate::buffer::Origin;
use crate::completion::Ticket;
use crate::error::{Error, Result};
use crate::os::Process;
use crate::residency::ResidentKernel;
use crate::state::{Cursor, QueueState, RingWriter, Words};

/// What to do about a full ring.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    Wait,
    Refuse,
}

pub struct Producer {
    pub ring: RingWriter,
    /// The head may move up to here with no further checks.
    limit: u64,
    process: Process,
    /// The blocks of the bus.
    pub blocks: u32,
    /// What its grid commands have used since their last barrier.
    pub(super) hazards: Hazards,
    /// Where the search for a free reply cell starts.
    pub next_reply: usize,
    pub arenas: Arenas,
    pub kernel: Arc<ResidentKernel>,
    /// For each other queue, the position that the next command must come after.
    needs: [u64; MAX_QUEUES],
    /// For each other queue, the position that this one already comes after.
    follows: [u64; MAX_QUEUES],
    /// The queues whose need is greater, a bit for each.
    unmet: u32,
    /// Whether the next command has a buffer of another bus.
    stranger: bool,
}

impl Producer {
    pub fn new(kernel: Arc<ResidentKernel>, queue: Arc<QueueState>) -> Self {
        Self {
            arenas: Arenas::new(&queue, kernel.config.lanes),
            ring: RingWriter::new(queue),
            limit: 0,
            process: kernel.heap.process,
            blocks: kernel.config.blocks,
            hazards: Hazards::new(),
            next_reply: 0,
            kernel,
            needs: [0; MAX_QUEUES],
            follows: [0; MAX_QUEUES],
            unmet: 0,
            stranger: false,
        }
    }

    #[inline(always)]
    pub fn queue(&self) -> &QueueState {
        self.ring.queue()
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.ring.head()
    }

    /// A ticket for the last `packets`.
    #[inline(always)]
    pub fn ticket(&self, packets: u32) -> Ticket {
        Ticket {
            bus: Arc::as_ptr(&self.kernel) as usize,
            end: self.head(),
            queue: self.queue().index as u32,
            packets,
        }
    }

    /// A ticket for everything so far.
    #[inline(always)]
    pub fn last(&self) -> Ticket {
        self.ticket(self.head().min(1) as u32)
    }

    /// Whether the command needs no more checks.
    #[inline(always)]
    pub fn has_room(&self, control: Control) -> bool {
        (self.head() + u64::from(control.packets()) <= self.limit) & self.process.is_current()
    }

    /// Whether this queue has used the buffer and no other has, or it is not tracked.
    #[inline(always)]
    pub fn is_sole_user(&self, extent: Extent) -> bool {
        match Origin::of(&extent) {
            Origin::Buffer(tracker) => tracker.is_only_used_by(self.queue()),
            Origin::Foreign => true,
            Origin::Handler => false,
        }
    }

    /// Notes that the next command reads or writes a buffer.
    #[inline(always)]
    pub fn will_use(&mut self, extent: Extent, writes: bool) {
        if !self.is_sole_user(extent) {
            self.will_share(Origin::of(&extent), writes);
        }
    }

    #[cold]
    fn will_share(&mut self, origin: Origin<'_>, writes: bool) {
        match origin {
            Origin::Buffer(tracker)
                if tracker.belongs_to(&self.kernel.queues) && self.process.is_current() =>
            {
                tracker.admit(self.queue());
                tracker.conflicts(writes).for_each(|(queue, end)| self.will_follow(queue, end));
            }
            _ => (self.stranger, self.limit) = (true, 0),
        }
    }

    /// Notes that the next command must come after `position` on another queue.
    pub fn will_follow(&mut self, queue: usize, position: u64) {
        if queue != self.queue().index && position > self.follows[queue].max(self.needs[queue]) {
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
        let queue = self.queue();
        if queue.trace.is_on() {
            if prepared.is_ok() && !control.is(Kind::Wait) {
                queue.trace.note(self.kernel.opened.elapsed(), self.head(), control.opcode());
            }
            self.limit = 0;
        }
        prepared
    }

    fn meet_needs(&mut self, when_full: WhenFull) -> Result<()> {
        self.process.check()?;
        if self.stranger {
            return Err(Error::NotOurs("buffer"));
        }
        while self.unmet != 0 {
            let queue = self.unmet.trailing_zeros() as usize;
            let (other, position) = (self.kernel.queues.get(queue), self.needs[queue]);
            // Even a wait that is over carries a failure across.
            if other.completed() < position || other.status.failed_before(position) {
                self.make_room(1, when_full)?;
                self.write_wait(queue as u32, position)?;
            }
            self.follows[queue] = position;
            self.unmet &= self.unmet - 1;
        }
        Ok(())
    }

    fn make_room(&mut self, packets: u64, when_full: WhenFull) -> Result<()> {
        let (capacity, end) = (self.ring.capacity(), self.head() + packets);
        if packets > capacity {
            return Err(Error::Invalid(format!(
                "a command of {packets} packets does not fit a ring of {capacity}: raise the capacity"
            )));
        }
        self.kernel.alive()?;
        if self.queue().completed() + capacity < end {
            if when_full == WhenFull::Refuse {
                return Err(Error::Full);
            }
            self.ring.demote_backlog(end - capacity);
            let has_room = || self.queue().completed() + capacity >= end;
            self.kernel.wait_until(self.kernel.config.timeout, has_room)?;
        }
        self.limit = self.ring.next_limit();
        Ok(())
    }

    /// Stamps a buffer that `will_use` was told of with the end of the next `packets`.
    #[inline(always)]
    pub fn stamp(&self, extent: Extent, writes: bool, packets: u32) {
        if let Origin::Buffer(tracker) = Origin::of(&extent) {
            if writes {
                tracker.supersede(&self.kernel.queues);
            }
            tracker.stamp(self.queue(), self.head() + u64::from(packets), writes);
        }
    }

    /// Writes a command that has been reserved and stamped. Fails only if the bus is dead.
    ///
    /// # Safety
    ///
    /// As for [`RingWriter::write`].
    #[inline(always)]
    pub unsafe fn write(
        &mut self,
        cursor: Cursor,
        control: Control,
        packets: &[Words],
    ) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { self.ring.write(cursor, control, packets) };
        if self.kernel.needs_waking() { self.kernel.wake() } else { Ok(()) }
    }

    /// Writes a packet that is not a command, for which there is room.
    fn write_overhead(&mut self, control: Control, value: u64) -> Result<()> {
        let mut words = Words::default();
        words[..2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
        self.queue().overhead.mark(self.head() + 1);
        // SAFETY: neither a wait nor a no-op has a buffer.
        unsafe { self.write(self.ring.cursor(), control, &[words]) }
    }

    /// Writes a wait, for which there is room, until the word that `target` names reaches `value`.
    pub fn write_wait(&mut self, target: u32, value: u64) -> Result<()> {
        self.write_overhead(Control::new(Kind::Wait, target, 1), value)
    }

    /// Submits the waits that have been noted, and makes room for one more packet.
    pub fn reserve_wait(&mut self) -> Result<()> {
        self.reserve(Control::new(Kind::Wait, 0, 1), WhenFull::Wait)
    }

    /// Moves the head on by a packet that does nothing and is not counted.
    #[cold]
    pub fn pad(&mut self) -> Result<()> {
        self.reserve_wait()?;
        self.write_overhead(Control::new(Kind::Thread, 0, 1), 0)
    }

    /// Hurries the last packet on its way, when the caller is about to wait for it.
    #[inline(always)]
    pub fn expedite(&self) {
        if self.process.is_current() {
            self.ring.expedite();
        }
    }
}
