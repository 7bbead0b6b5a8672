//! Ways to name a submitted command and wait for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::error::Result;
use crate::os::spin;
use crate::residency::ResidentKernel;
use crate::state::QueueState;

/// Names a submitted command. It is plain data: dropping or forgetting it changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The address of its bus's `ResidentKernel`.
    pub(crate) bus: usize,
    /// The position after its last packet.
    pub(crate) end: u64,
    pub(crate) queue: u32,
    pub(crate) packets: u32,
}

impl Ticket {
    /// The command's place in its queue, as a [`Failure`](crate::Failure) gives it. Numbers rise
    /// by one for each packet.
    pub fn number(self) -> u64 {
        self.end - u64::from(self.packets)
    }
}

/// A submitted command that any thread can wait for, or `await` under any executor.
///
/// Dropping it cancels only the wait.
pub struct Completion {
    pub(crate) kernel: Arc<ResidentKernel>,
    pub(crate) ticket: Ticket,
    /// Its number among the wakers, once it has been polled in vain.
    waiting: Option<u64>,
}

impl Completion {
    #[inline]
    pub(crate) fn new(kernel: Arc<ResidentKernel>, ticket: Ticket) -> Self {
        Self { kernel, ticket, waiting: None }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &QueueState {
        self.kernel.queues.get(self.ticket.queue as usize)
    }

    /// The command's ticket.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the command has finished, well or badly.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.queue().completed() >= self.ticket.end
    }

    /// Waits for the command. Fails if it, or one before it, has failed.
    #[inline]
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        self.kernel.wait_for(self.queue(), self.ticket.end, timeout)
    }
}

impl Clone for Completion {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.kernel), self.ticket)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.kernel.heap.process.check()?;
        // A short command is done sooner than another thread could wake this task.
        if !(self.is_done() || self.waiting.is_none() && spin(|| self.is_done())) {
            let (Ticket { queue, end, .. }, waker) = (self.ticket, context.waker().clone());
            self.waiting =
                Some(self.kernel.wakers.insert(queue as usize, end, self.waiting, waker));
            self.kernel.notify_supervisor();
            if !self.is_done() && self.kernel.alive().is_ok() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.wait(Duration::ZERO))
    }
}

impl Drop for Completion {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.waiting
            && self.kernel.heap.process.is_current()
        {
            self.kernel.wakers.remove(self.ticket.queue as usize, self.ticket.end, number);
        }
    }
}
