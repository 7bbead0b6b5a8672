//! What lanes that can wait for each other do together.

use core::marker::PhantomData;
use core::ops::Add;
use core::panic::Location;

use bytemuck::Pod;

use super::width::Together;
use super::{Seat, place};
use crate::wire::{Kind, WARP};
use crate::{Atomic, AtomicNumber, arch, dispatch};

/// A block folds this many columns side by side, then their results.
const COLUMNS: u32 = 16;

/// The lanes of a thread, a warp or a block.
///
/// Every lane must reach each barrier and reduction. If some return, fail or panic instead, the
/// others go no further and the command fails.
#[repr(transparent)]
pub struct Team<W> {
    pub(super) seat: Seat,
    /// A raw pointer, so that no other thread can borrow a lane's identity.
    width: PhantomData<*const W>,
}

impl<W> Team<W> {
    #[inline(always)]
    pub(super) fn new(seat: Seat) -> Self {
        Self { seat, width: PhantomData }
    }
}

impl<W: Together> Team<W> {
    /// This lane's index in the team.
    #[inline(always)]
    pub fn index(&self) -> usize {
        place(W::KIND, &self.seat).0 as usize
    }

    /// The number of lanes in the team.
    #[inline(always)]
    pub fn count(&self) -> usize {
        place(W::KIND, &self.seat).1 as usize
    }

    /// Waits for every lane. Each then sees what the others wrote before.
    #[track_caller]
    #[inline(always)]
    pub fn barrier(&self) {
        match W::KIND {
            Kind::Warp => dispatch::meet_warp(Location::caller()),
            Kind::Block => dispatch::meet_block(self.seat, Location::caller()),
            _ => {}
        }
    }

    /// Memory that the team shares for this command. It starts with whatever was left in it.
    ///
    /// A block has all the bus's scratch memory (16 KiB by default), and a warp or a thread its
    /// even part of that.
    #[inline(always)]
    pub fn scratch<T: AtomicNumber>(&self) -> &[Atomic<T>] {
        let Seat { lane, lanes, scratch_bytes, .. } = self.seat;
        let size = self.count() as u32;
        // A thread's part lies within its warp's, since a wave runs the two scopes side by side.
        let bytes = match W::KIND {
            Kind::Block => scratch_bytes,
            _ => scratch_bytes / lanes / 8 * 8 * size,
        };
        let start = arch::scratch().wrapping_add((lane / size * bytes) as usize);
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
        let (index, count) = place(W::KIND, &self.seat);
        let fold = |first: u32, step: u32, end: u32| {
            let (mut total, mut next) = (self.posted(first), first + step);
            while next < end {
                total = combine(total, self.posted(next));
                next += step;
            }
            total
        };
        self.post(value);
        self.barrier();
        let total = if W::KIND == Kind::Block {
            if index < COLUMNS {
                self.post(fold(index, COLUMNS, count));
            }
            self.barrier();
            fold(0, 1, COLUMNS)
        } else {
            fold(0, 1, count.min(WARP))
        };
        self.barrier();
        total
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
        self.post(value);
        self.barrier();
        let value = self.posted(from as u32);
        self.barrier();
        value
    }

    #[inline(always)]
    fn post<T: Pod>(&self, value: T) {
        const { assert!(size_of::<T>() <= 8, "lanes exchange values of at most 8 bytes") };
        let mut bits = 0u64;
        bytemuck::bytes_of_mut(&mut bits)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        arch::block_memory().posted(self.seat.lane).set(bits);
    }

    #[inline(always)]
    fn posted<T: Pod>(&self, index: u32) -> T {
        let bits = arch::block_memory().posted(self.seat.lane - self.index() as u32 + index).get();
        bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&bits)[..size_of::<T>()])
    }
}
