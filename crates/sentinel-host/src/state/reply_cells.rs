//! Where a queue's replies arrive.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use sentinel_kernel::internal::{ReplyCell, ReplyTo};

use crate::error::{Error, Result};
use crate::heap::Permanent;
use crate::limits::MAX_REPLIES;

const FREE: u8 = 0;
const HELD: u8 = 1;
const SPOILED: u8 = 2;

/// A queue's places for replies. A [`Reply`](crate::Reply) holds one, so its value keeps however far the ring moves.
pub struct ReplyCells {
    cells: Permanent<[ReplyCell]>,
    claims: Box<[Claim]>,
}

#[derive(Default)]
struct Claim {
    state: AtomicU8,
    /// The rest is the producer's: the tag and the end of the cell's latest command.
    tag: AtomicU32,
    end: AtomicU64,
}

impl ReplyCells {
    pub fn new(cells: Permanent<[ReplyCell]>) -> Self {
        Self { claims: cells.iter().map(|_| Claim::default()).collect(), cells }
    }

    /// Finds the first cell from `start` on that no reply holds. Gives it, its return address, and
    /// the position that must complete before it is used again.
    #[inline]
    pub fn find(&self, start: usize) -> Result<(usize, ReplyTo, u64)> {
        let mut cells = (start..start + MAX_REPLIES).map(|cell| cell % MAX_REPLIES);
        let Some(cell) = cells.find(|&cell| self.claims[cell].state.load(Acquire) == FREE) else {
            return Err(Error::TooManyReplies);
        };
        let (claim, address) =
            (&self.claims[cell], self.cells.address() + (cell * size_of::<ReplyCell>()) as u64);
        Ok((
            cell,
            ReplyTo { cell: address, tag: claim.tag.load(Relaxed).wrapping_add(1) },
            claim.end.load(Relaxed),
        ))
    }

    /// Holds `cell` for the command that was just sent with `tag`, and ends at `end`.
    #[inline]
    pub fn hold(&self, cell: usize, tag: u32, end: u64) {
        let claim = &self.claims[cell];
        claim.state.store(HELD, Relaxed);
        claim.tag.store(tag, Relaxed);
        claim.end.store(end, Relaxed);
    }

    #[inline]
    pub fn release(&self, cell: usize) {
        self.claims[cell].state.store(FREE, Release);
    }

    #[inline]
    pub fn cell(&self, cell: usize) -> &ReplyCell {
        &self.cells[cell]
    }

    /// Whether the cell's command came at or after a failure that has since been acknowledged.
    #[inline]
    pub fn is_spoiled(&self, cell: usize) -> bool {
        self.claims[cell].state.load(Acquire) == SPOILED
    }

    /// Spoils the replies of the commands that end after `position`.
    pub fn spoil_after(&self, position: u64) {
        for claim in self.claims.iter().filter(|claim| claim.end.load(Relaxed) > position) {
            let _ = claim.state.compare_exchange(HELD, SPOILED, Release, Relaxed);
        }
    }
}
