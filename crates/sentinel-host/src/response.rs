//! Results that handlers write through an [`Out`](sentinel_kernel::Out).
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Deref, Range};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, slice};

use bytemuck::Pod;

use crate::completion::{Completion, Ticket};
use crate::error::{Error, Result};
use crate::state::ResultShape;

/// Holds a result's lines of its queue's arena.
struct Claim {
    completion: Completion,
    first: usize,
    shape: ResultShape,
}

impl Claim {
    #[inline(always)]
    fn lines(&self) -> Range<usize> {
        self.first..self.first + self.shape.lines()
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        self.completion.queue().results.release(self.lines());
    }
}

/// The result that a submitted command will write. Wait for it, or `await` it.
pub struct Response<T> {
    /// Until a future has given it away.
    claim: Option<Claim>,
    ticket: Ticket,
    elements: PhantomData<fn() -> T>,
}

impl<T: Pod> Response<T> {
    /// Claims the lines from `first` on, for the command that was just sent.
    #[inline(always)]
    pub(crate) fn new(completion: Completion, first: usize, shape: ResultShape) -> Self {
        let (ticket, claim) = (completion.ticket, Claim { completion, first, shape });
        claim.completion.queue().results.hold(claim.lines());
        Self { claim: Some(claim), ticket, elements: PhantomData }
    }

    /// The command's ticket.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the command has finished, well or badly.
    pub fn is_done(&self) -> bool {
        self.claim.as_ref().is_none_or(|claim| claim.completion.is_done())
    }

    /// Waits for the result. Fails if the command, or one before it, has failed.
    ///
    /// The result may be here a little before the command counts as finished, so wait for the ticket
    /// before freeing foreign memory that it uses. To try again after a timeout, use [`arrive`](Self::arrive).
    #[inline]
    pub fn wait(mut self, timeout: Duration) -> Result<Elements<T>> {
        self.take(timeout)
    }

    /// Waits until [`wait`](Self::wait) would not, and keeps the response after a timeout.
    #[inline(always)]
    pub fn arrive(&self, timeout: Duration) -> Result<()> {
        let Some(Claim { completion, first, shape }) = &self.claim else { return Ok(()) };
        let (queue, end) = (completion.queue(), self.ticket.end);
        // The completion is a release, so it covers a result that cannot vouch for itself.
        completion.kernel.wait_until(timeout, || {
            shape.is_tagged && queue.results.has_succeeded(*first, *shape)
                || queue.completed() >= end
        })
    }

    #[inline(always)]
    fn take(&mut self, timeout: Duration) -> Result<Elements<T>> {
        self.arrive(timeout)?;
        let claim = self.claim.take().expect("a future is not polled after it is ready");
        let Claim { ref completion, first, shape } = claim;
        let (queue, end) = (completion.queue(), self.ticket.end);
        queue.outcome(end)?;
        if queue.is_spoiled(end) {
            return Err(Error::Spoiled);
        }
        if shape.is_tagged {
            // SAFETY: it has arrived, and the claim holds its lines.
            unsafe { queue.results.untag(first, shape) };
        }
        let start = queue.results.start(first).cast();
        Ok(Elements { start, len: shape.bytes / size_of::<T>(), _claim: claim })
    }
}

impl<T: Pod> Future for Response<T> {
    type Output = Result<Elements<T>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some(claim) = &mut self.claim {
            ready!(Pin::new(&mut claim.completion).poll(context))?;
        }
        Poll::Ready(self.take(Duration::ZERO))
    }
}

/// A command's result, which dereferences to `[T]`. Its memory is its queue's, until it is dropped.
pub struct Elements<T> {
    start: *const T,
    len: usize,
    _claim: Claim,
}

// SAFETY: it acts as a `&[T]` of plain data.
unsafe impl<T: Sync> Send for Elements<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Elements<T> {}

impl<T: Pod> Deref for Elements<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the command has written the last of them, and the claim keeps their aligned lines.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Elements<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
