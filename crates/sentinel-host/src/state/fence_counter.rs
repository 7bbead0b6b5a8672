//! Counts marked positions of a queue as they complete, at no cost to the GPU.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::os::sync::AtomicU64;

/// A log of rising positions, written by a queue's producer and read by anyone.
///
/// Marks are at distinct positions and a ring holds `capacity` packets, so all but the latest
/// `capacity` marks have completed and can be forgotten.
pub struct FenceCounter {
    marks: AtomicU64,
    /// Mark `n`, from 1, is at index `n` modulo the length: twice the capacity, to give readers time.
    positions: Box<[AtomicU64]>,
}

impl FenceCounter {
    pub fn new(capacity: usize) -> Self {
        Self {
            marks: AtomicU64::new(0),
            positions: (0..2 * capacity).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline]
    fn slot(&self, mark: u64) -> &AtomicU64 {
        &self.positions[mark as usize & (self.positions.len() - 1)]
    }

    #[inline]
    fn capacity(&self) -> u64 {
        self.positions.len() as u64 / 2
    }

    /// The number of marks so far.
    #[inline]
    pub fn marks(&self) -> u64 {
        self.marks.load(Acquire)
    }

    /// The position of the latest mark, or 0. For the producer.
    #[inline]
    pub fn latest(&self) -> u64 {
        self.slot(self.marks.load(Relaxed)).load(Relaxed)
    }

    /// Marks a position that is in the ring and above the latest, and returns the mark's number.
    #[inline]
    pub fn mark(&self, position: u64) -> u64 {
        let mark = self.marks.load(Relaxed) + 1;
        self.slot(mark).store(position, Release);
        self.marks.store(mark, Release);
        mark
    }

    /// Whether `mark` has been made and has completed.
    #[inline]
    pub fn has_reached(&self, mark: u64, completed: impl Fn() -> u64) -> bool {
        let marks = self.marks();
        marks >= mark
            && (marks - mark >= self.capacity() || self.slot(mark).load(Acquire) <= completed())
    }

    /// The completed position, and how many marks it covers.
    pub fn reached(&self, completed: impl Fn() -> u64) -> (u64, u64) {
        loop {
            let (marks, completed) = (self.marks(), completed());
            let (mut low, mut high) = (marks.saturating_sub(self.capacity()), marks);
            // Try the latest first: usually it has completed.
            let mut probe = high;
            while low < high {
                if self.slot(probe).load(Acquire) <= completed {
                    low = probe;
                } else {
                    high = probe - 1;
                }
                probe = (low + high).div_ceil(2);
            }
            if self.marks() - marks < self.capacity() {
                return (completed, low);
            }
        }
    }
}

#[cfg(all(test, loom))]
mod loom_tests;
