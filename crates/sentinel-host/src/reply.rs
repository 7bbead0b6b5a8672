//! Values that handlers return.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytemuck::Pod;

use crate::completion::{Completion, Ticket};
use crate::error::{Error, Result};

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
        completion.queue().replies.hold(cell, tag, completion.ticket.end);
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
        let (kernel, queue, end) =
            (&self.completion.kernel, self.completion.queue(), self.ticket().end);
        let (cell, spoiled) =
            (queue.replies.cell(self.cell), || queue.replies.is_spoiled(self.cell));
        // The value and the completion travel apart, and either may come first. Looking at both each
        // time overlaps their cache misses.
        kernel.wait_until(timeout, || {
            let arrived = cell.read::<R>(self.tag).is_some();
            queue.completed() >= end && (arrived || queue.status.failed_before(end) || spoiled())
        })?;
        queue.outcome(end)?;
        cell.read(self.tag).filter(|_| !spoiled()).ok_or(Error::Spoiled)
    }
}

impl<R: Pod> Future for Reply<R> {
    type Output = Result<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<R>> {
        ready!(Pin::new(&mut self.completion).poll(context))?;
        Poll::Ready(self.wait(self.completion.kernel.config.timeout))
    }
}

impl<R> Drop for Reply<R> {
    #[inline]
    fn drop(&mut self) {
        self.completion.queue().replies.release(self.cell);
    }
}
