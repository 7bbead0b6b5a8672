//! What lanes that can wait for each other do together.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Add;
use core::panic::Location;

use bytemuck::Pod;

use super::scratch;
use super::width::{Together, Width};
use crate::arch;
use crate::atomic::{Atomic, AtomicNumber};
use crate::block::lane_sync::{self, Site};
use crate::block::{self, LaneContext, Values, block_memory};
use crate::wire::{Kind, WARP};

/// Why lanes wait for each other.
#[derive(Clone, Copy)]
pub(super) enum Operation {
    Barrier = 1,
    Reduce,
    Exchange,
    Scan,
    Ballot,
}

/// The lanes of a thread, a warp or a block.
///
/// Every lane must reach the same barriers and reductions, at the same places in the source. If some
/// go to another, or return, fail or panic instead, the command fails.
#[repr(transparent)]
pub struct Team<W> {
    context: Cell<LaneContext>,
    /// A raw pointer, so that no other thread can borrow a lane's identity.
    width: PhantomData<*const W>,
}

impl<W: Width> Team<W> {
    #[inline(always)]
    pub(super) fn new(context: LaneContext) -> Self {
        Self { context: Cell::new(context), width: PhantomData }
    }

    #[inline(always)]
    pub(super) fn context(&self) -> LaneContext {
        self.context.get()
    }

    /// This lane's index, and the number of lanes.
    #[inline(always)]
    pub(super) fn place(&self) -> (u32, u32) {
        let LaneContext { lane, lanes, block, blocks, .. } = self.context();
        match W::KIND {
            Kind::Thread | Kind::Wait => (0, 1),
            Kind::Warp => (lane % WARP, WARP),
            Kind::Block => (lane, lanes),
            Kind::Grid => (block * lanes + lane, blocks * lanes),
        }
    }

    /// # Safety
    ///
    /// The running command must have every lane of that width around this one.
    #[inline(always)]
    pub(super) unsafe fn with_width<V>(&self) -> &Team<V> {
        // SAFETY: a `Team` is a transparent context at any width.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

impl<W: Together> Team<W> {
    /// This lane's index in the team.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.place().0 as usize
    }

    /// The number of lanes in the team.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.place().1 as usize
    }

    /// This lane's indices below `len`: its own index, and then one in every [`count`](Self::count).
    #[inline(always)]
    pub fn indices(&self, len: usize) -> impl Iterator<Item = usize> + use<W> {
        indices(self.index(), self.count(), len)
    }

    /// Waits for every lane. Each then sees what the others wrote before.
    #[track_caller]
    #[inline(always)]
    pub fn barrier(&self) {
        let site = self.meet_warp::<()>(Operation::Barrier);
        if W::KIND == Kind::Block {
            self.meet_block(site, None);
        }
    }

    /// Memory that the team shares for this command. It starts with whatever was left in it.
    ///
    /// A block has all the bus's scratch memory (16 KiB by default), and a warp or a thread its
    /// even part of that. It is empty if the handler declares a [`Scratch`](crate::Scratch) layout.
    #[inline(always)]
    pub fn scratch<T: AtomicNumber>(&self) -> &[Atomic<T>] {
        let LaneContext { lane, lanes, scratch_bytes, .. } = self.context();
        let (start, bytes) = scratch::part(W::KIND, lane, lanes, scratch_bytes);
        let start = block::scratch().wrapping_add(start as usize);
        // SAFETY: the part lies within the block's scratch memory and is aligned to 8. Any bits are
        // a valid number, and every access is atomic.
        unsafe { core::slice::from_raw_parts(start.cast(), bytes as usize / size_of::<T>()) }
    }

    /// Combines every lane's value, of at most 8 bytes, and gives each lane the result.
    ///
    /// `combine` should be associative and commutative. The order is fixed, so floats give the same
    /// result each time and on both backends.
    #[track_caller]
    #[inline(always)]
    pub fn reduce<T: Pod>(&self, value: T, combine: impl Fn(T, T) -> T) -> T {
        if W::KIND == Kind::Thread {
            return value;
        }
        let site = self.meet_warp::<T>(Operation::Reduce);
        // Four values at a time take three trips through the shuffle unit, where pairs take five.
        let four = |[a, b, c, d]: [T; 4]| combine(combine(a, b), combine(c, d));
        let value = four(shuffle(value, 4, [0, 1, 2, 3]));
        let value = four(shuffle(value, 16, [0, 4, 8, 12]));
        let [low, high] = shuffle(value, WARP, [0, 16]);
        let value = combine(low, high);
        if W::KIND == Kind::Warp {
            return value;
        }
        let (values, warps) = (self.meet_block(site, Some(to_bits(value))), self.place().1 / WARP);
        let join = |left, right, warp| if warp < warps { combine(left, right) } else { left };
        let [a, b, c, d, e, f, g, h] = values.usual;
        let pair = |left, right, warp| join(from_bits(left), from_bits(right), warp);
        let low = join(pair(a, b, 1), pair(c, d, 3), 2);
        let usual = join(low, join(pair(e, f, 5), pair(g, h, 7), 6), 4);
        (values.usual.len() as u32..warps)
            .fold(usual, |total, warp| combine(total, from_bits(values.of(warp))))
    }

    /// The sum of every lane's value.
    #[track_caller]
    #[inline(always)]
    pub fn sum<T: Pod + Add<Output = T>>(&self, value: T) -> T {
        self.reduce(value, T::add)
    }

    /// Whether any lane's `condition` holds.
    #[track_caller]
    #[inline(always)]
    pub fn any(&self, condition: bool) -> bool {
        self.reduce(u32::from(condition), |a, b| a | b) != 0
    }

    /// The value, of at most 8 bytes, that lane `from` gave. Each lane may name a different one.
    ///
    /// # Panics
    ///
    /// If there is no such lane.
    #[track_caller]
    #[inline(always)]
    pub fn exchange<T: Pod>(&self, value: T, from: usize) -> T {
        assert!(from < self.count(), "the team has no such lane");
        let site = self.meet_warp::<T>(Operation::Exchange);
        match W::KIND {
            Kind::Warp => shuffle(value, WARP, [from as u32])[0],
            Kind::Block => {
                let workers = &block_memory().workers;
                workers.posted(self.place().0).set(to_bits(value));
                self.meet_block(site, None);
                let theirs = from_bits(workers.posted(from as u32).get());
                self.meet_block(site, None);
                theirs
            }
            _ => value,
        }
    }

    /// Starts an operation on a `T`, at the caller's place.
    #[track_caller]
    #[inline(always)]
    pub(super) fn meet_warp<T>(&self, operation: Operation) -> Site {
        let variant = u32::from(W::KIND == Kind::Block) | (size_of::<T>() as u32) << 1;
        let site = Site::new(Location::caller(), operation as u32 | variant << 3);
        if W::KIND != Kind::Thread {
            lane_sync::meet_warp(site);
        }
        site
    }

    #[inline(always)]
    pub(super) fn meet_block(&self, site: Site, value: Option<u64>) -> Values<'static> {
        let mut context = self.context();
        let values = lane_sync::meet_block(&mut context, site, value);
        self.context.set(context);
        values
    }
}

/// Every `count`th index from `next` to below `len`.
#[inline(always)]
pub(super) fn indices(mut next: usize, count: usize, len: usize) -> impl Iterator<Item = usize> {
    arch::overlap_loads();
    core::iter::from_fn(move || {
        let index = next;
        next = next.wrapping_add(count);
        (index < len).then_some(index)
    })
}

/// The values of the lanes `from`, counted within the caller's aligned `group` of lanes.
#[inline(always)]
pub(super) fn shuffle<T: Pod, const N: usize>(value: T, group: u32, from: [u32; N]) -> [T; N] {
    let mut values = [T::zeroed(); N];
    let theirs = arch::shuffle(to_bits(value), size_of::<T>(), group, from);
    values.iter_mut().zip(&theirs).for_each(|(value, &bits)| *value = from_bits(bits));
    values
}

#[inline(always)]
pub(super) fn to_bits<T: Pod>(value: T) -> u64 {
    const { assert!(size_of::<T>() <= 8, "lanes exchange values of at most 8 bytes") };
    let mut bits = 0u64;
    bytemuck::bytes_of_mut(&mut bits)[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    bits
}

#[inline(always)]
pub(super) fn from_bits<T: Pod>(bits: u64) -> T {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&bits)[..size_of::<T>()])
}
