//! Values that handlers return.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytemuck::Pod;
use sentinel_kernel::internal::{ReplyCell, ReplyTo};

use crate::shared::Permanent;
use crate::{Completion, Error, Result, Ticket};

/// The most [`Reply`] values that a queue can have at once.
pub const MAX_REPLIES: usize = 4096;

const FREE: u8 = 0;
const HELD: u8 = 1;
const SPOILED: u8 = 2;

/// A queue's places for replies. A [`Reply`] holds one, so its value keeps however far the ring moves.
pub struct Replies {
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

impl Replies {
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

    /// Spoils the replies of the commands that end after `position`.
    pub fn spoil_after(&self, position: u64) {
        for claim in self.claims.iter().filter(|claim| claim.end.load(Relaxed) > position) {
            let _ = claim.state.compare_exchange(HELD, SPOILED, Release, Relaxed);
        }
    }
}

/// The value that a submitted command will return. Wait for it, or `await` it.
pub struct Reply<R> {
    completion: Completion,
    cell: usize,
    tag: u32,
    value: PhantomData<fn() -> R>,
}

impl<R: Pod> Reply<R> {
    /// Claims `cell` for the command that was just sent with `tag`.
    #[inline]
    pub(crate) fn new(completion: Completion, cell: usize, tag: u32) -> Self {
        let claim = &completion.channel().replies.claims[cell];
        claim.state.store(HELD, Relaxed);
        claim.tag.store(tag, Relaxed);
        claim.end.store(completion.ticket.end, Relaxed);
        Self { completion, cell, tag, value: PhantomData }
    }

    /// The command's ticket.
    pub fn ticket(&self) -> Ticket {
        self.completion.ticket
    }

    /// Whether the command has finished, well or badly.
    pub fn is_done(&self) -> bool {
        self.completion.is_done()
    }

    /// Waits for the value. Fails if the command, or one before it, has failed.
    #[inline]
    pub fn wait(&self, timeout: Duration) -> Result<R> {
        let (shared, channel, end) =
            (&self.completion.shared, self.completion.channel(), self.ticket().end);
        let (cell, claim) = (&channel.replies.cells[self.cell], &channel.replies.claims[self.cell]);
        let spoiled = || claim.state.load(Acquire) == SPOILED;
        // The value and the completion travel apart, and either may come first. Looking at both each
        // time overlaps their cache misses.
        shared.wait_until(timeout, || {
            let arrived = cell.read::<R>(self.tag).is_some();
            channel.completed() >= end
                && (arrived || channel.status.failed_before(end) || spoiled())
        })?;
        shared.outcome(channel, end)?;
        cell.read(self.tag).filter(|_| !spoiled()).ok_or(Error::Spoiled)
    }
}

impl<R: Pod> Future for Reply<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        ready!(Pin::new(&mut self.completion).poll(context))?;
        Poll::Ready(self.wait(self.completion.shared.config.timeout))
    }
}

impl<R> Drop for Reply<R> {
    #[inline]
    fn drop(&mut self) {
        self.completion.channel().replies.claims[self.cell].state.store(FREE, Release);
    }
}
