//! A buffer's last use on each queue.

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crossbeam_utils::CachePadded;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::wire::MAX_QUEUES;

use super::host_writes::HostWrites;
use crate::memory::Memory;
use crate::state::{QueueState, Queues};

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
    /// The address of the first queue that used the buffer, or 0.
    home: AtomicUsize,
    at_home: Use,
    pub host_writes: HostWrites,
    /// The queues that have used it, a bit for each, set once there is a place for their use.
    users: AtomicU32,
    /// The bit of the home queue.
    home_user: AtomicU32,
    /// The address of its bus's `Queues`, which the buffer keeps alive.
    bus: usize,
    elsewhere: OnceLock<Box<[CachePadded<Use>; MAX_QUEUES]>>,
    pub memory: Memory,
}

#[inline(always)]
fn address<T>(value: &T) -> usize {
    ptr::from_ref(value) as usize
}

impl Tracker {
    pub fn new(queues: &Queues, memory: Memory) -> Box<Self> {
        Box::new(Self {
            home: 0.into(),
            at_home: Use::default(),
            // It may be a piece of a buffer that the host has written.
            host_writes: HostWrites::new(memory == Memory::Pinned),
            users: 0.into(),
            home_user: 0.into(),
            bus: address(queues),
            elsewhere: OnceLock::new(),
            memory,
        })
    }

    pub fn belongs_to(&self, queues: &Queues) -> bool {
        self.bus == address(queues)
    }

    #[inline(always)]
    pub fn is_only_used_by(&self, queue: &QueueState) -> bool {
        self.home.load(Relaxed) == address(queue)
    }

    /// Makes a place for a queue's use.
    pub fn admit(&self, queue: &QueueState) {
        let bit = 1 << queue.index;
        if self.users.load(Relaxed) & bit != 0 {
            return;
        }
        if self.home.compare_exchange(0, address(queue), Relaxed, Relaxed).is_ok() {
            self.home_user.store(bit, Relaxed);
        } else {
            self.elsewhere.get_or_init(Box::default);
            self.home.fetch_or(SHARED, Relaxed);
        }
        self.users.fetch_or(bit, AcqRel);
    }

    /// Records a use by a queue that has been admitted.
    #[inline(always)]
    pub fn stamp(&self, queue: &QueueState, end: u64, writes: bool) {
        if self.home.load(Relaxed) & !SHARED == address(queue) {
            self.at_home.stamp(end, writes);
        } else {
            self.away(queue.index).stamp(end, writes);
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
    pub fn supersede(&self, queues: &Queues) {
        for (queue, end) in self.conflicts(false) {
            if queues.get(queue).is_spoiled(end) {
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
    pub fn is_idle(&self, queues: &Queues) -> bool {
        self.conflicts(true).all(|(queue, position)| queues.get(queue).completed() >= position)
    }
}

/// Where a handle comes from, which its extent's `tracker` tells.
pub enum Origin<'a> {
    Buffer(&'a Tracker),
    /// Memory that the bus does not track.
    Foreign,
    /// A handler on the CPU backend. Nothing keeps its memory for another command.
    Handler,
}

impl<'a> Origin<'a> {
    /// The `tracker` of foreign memory, which no real one is aligned like.
    pub const FOREIGN: *const () = ptr::without_provenance(1);

    /// Whether a command with this handle must be kept behind the host's earlier stores.
    #[inline(always)]
    pub fn take_need_for_fence(extent: &Extent) -> bool {
        // An empty part can be sent while all the rest is borrowed for writing.
        extent.len != 0
            && match Origin::of(extent) {
                Origin::Buffer(tracker) => tracker.host_writes.take(),
                Origin::Foreign | Origin::Handler => true,
            }
    }

    /// `extent` must be that of a live handle or loan.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub fn of(extent: &'a Extent) -> Self {
        if extent.tracker == Self::FOREIGN {
            return Self::Foreign;
        }
        // SAFETY: any other pointer comes from a `Slice`, whose borrow of the buffer lasts as long as the handle.
        unsafe { extent.tracker.cast::<Tracker>().as_ref() }.map_or(Self::Handler, Self::Buffer)
    }
}
