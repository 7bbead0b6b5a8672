//! A buffer's last use on each queue.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use sentinel_kernel::wire::MAX_QUEUES;

use crate::channel::Channel;
use crate::shared::Shared;
use crate::{Error, Result};

/// In [`Tracker::home`]: another queue has used the buffer too.
const SHARED: usize = 1;

/// The positions at which a queue's last command that used a buffer ends, and its last that wrote it.
#[derive(Default)]
struct Use {
    any: AtomicU64,
    write: AtomicU64,
}

impl Use {
    #[inline(always)]
    fn stamp(&self, end: u64, writes: bool) {
        self.any.store(end, Relaxed);
        if writes {
            self.write.store(end, Relaxed);
        }
    }
}

/// Rust's borrows order any two uses that conflict, so the positions need no ordering of their own.
/// Uses that race are reads, or are of disjoint slices, and at worst cause a needless wait.
#[repr(align(64))]
pub struct Tracker {
    /// The address of the first channel that used the buffer, or 0.
    home: AtomicUsize,
    at_home: Use,
    /// The queues that have used it, a bit for each, set once there is a place for their use.
    users: AtomicU32,
    /// The bit of the home queue.
    home_user: AtomicU32,
    /// The address of its bus's `Shared`, which the buffer keeps alive.
    bus: usize,
    elsewhere: OnceLock<Box<[CachePadded<Use>; MAX_QUEUES]>>,
}

#[inline(always)]
fn address<T>(value: &T) -> usize {
    ptr::from_ref(value) as usize
}

impl Tracker {
    pub fn new(shared: &Shared) -> Box<Self> {
        Box::new(Self {
            home: 0.into(),
            at_home: Use::default(),
            users: 0.into(),
            home_user: 0.into(),
            bus: address(shared),
            elsewhere: OnceLock::new(),
        })
    }

    pub fn belongs_to(&self, shared: &Shared) -> bool {
        self.bus == address(shared)
    }

    #[inline(always)]
    pub fn is_only_used_by(&self, channel: &Channel) -> bool {
        self.home.load(Relaxed) == address(channel)
    }

    /// Makes a place for a queue's use.
    pub fn admit(&self, channel: &Channel) {
        let bit = 1 << channel.index;
        if self.users.load(Relaxed) & bit != 0 {
            return;
        }
        if self.home.compare_exchange(0, address(channel), Relaxed, Relaxed).is_ok() {
            self.home_user.store(bit, Relaxed);
        } else {
            self.elsewhere.get_or_init(Box::default);
            self.home.fetch_or(SHARED, Relaxed);
        }
        self.users.fetch_or(bit, AcqRel);
    }

    /// Records a use by a queue that has been admitted.
    #[inline(always)]
    pub fn stamp(&self, channel: &Channel, end: u64, writes: bool) {
        if self.home.load(Relaxed) & !SHARED == address(channel) {
            self.at_home.stamp(end, writes);
        } else {
            self.away(channel.index).stamp(end, writes);
        }
    }

    /// Records a use by the first queue that used the buffer.
    #[inline(always)]
    pub fn stamp_at_home(&self, end: u64, writes: bool) {
        self.at_home.stamp(end, writes);
    }

    #[cold]
    fn away(&self, queue: usize) -> &Use {
        &self.elsewhere.get().expect("the queue was admitted")[queue]
    }

    /// Each queue that has used the buffer, and the position there that a read or a write must follow.
    #[inline]
    pub fn conflicts(&self, writes: bool) -> impl Iterator<Item = (usize, u64)> {
        let mut users = self.users.load(Acquire);
        std::iter::from_fn(move || {
            let queue = (users != 0).then(|| users.trailing_zeros() as usize)?;
            users &= users - 1;
            let place = self.place(queue);
            Some((queue, if writes { &place.any } else { &place.write }.load(Relaxed)))
        })
    }

    /// For a new write: forgets earlier ones that an acknowledged failure has spoiled, which would
    /// otherwise count against the buffer for as long as their queue does not write it again.
    pub fn supersede(&self, shared: &Shared) {
        for (queue, end) in self.conflicts(false) {
            if shared.channel(queue).was_forgiven(end) {
                // Another slice may have been sent to that queue meanwhile.
                let _ = self.place(queue).write.compare_exchange(end, 0, Relaxed, Relaxed);
            }
        }
    }

    #[inline]
    fn place(&self, queue: usize) -> &Use {
        if self.home_user.load(Relaxed) == 1 << queue { &self.at_home } else { self.away(queue) }
    }

    /// Whether every command that uses the buffer has finished.
    pub fn is_idle(&self, shared: &Shared) -> bool {
        self.conflicts(true).all(|(queue, position)| shared.channel(queue).completed() >= position)
    }

    /// Waits until the host may read or write the buffer. Fails if what it holds follows a failure.
    #[inline]
    pub fn wait(&self, shared: &Shared, writes: bool) -> Result<(), Error> {
        self.conflicts(writes).try_for_each(|(queue, position)| {
            shared.wait_for(shared.channel(queue), position, shared.config.timeout)
        })
    }
}
