//! Ways to name a submitted command and wait for it.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::channel::Channel;
use crate::shared::{Shared, lock};
use crate::{Result, wait};

/// Names a submitted command. It is plain data: dropping or forgetting it changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The address of its bus's `Shared`.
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
    pub(crate) shared: Arc<Shared>,
    pub(crate) ticket: Ticket,
    /// Its number among the wakers, once it has been polled in vain.
    waiting: Option<u64>,
}

impl Completion {
    #[inline]
    pub(crate) fn new(shared: Arc<Shared>, ticket: Ticket) -> Self {
        Self { shared, ticket, waiting: None }
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Channel {
        self.shared.channel(self.ticket.queue as usize)
    }

    /// The command's ticket.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the command has finished, well or badly.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.channel().completed() >= self.ticket.end
    }

    /// Waits for the command. Fails if it, or one before it, has failed.
    #[inline]
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        self.shared.wait_for(self.channel(), self.ticket.end, timeout)
    }

    fn key(&self, number: u64) -> Key {
        (self.ticket.queue as usize, self.ticket.end, number)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        // A short command is done sooner than another thread could wake this task.
        if !(self.is_done() || self.waiting.is_none() && wait::spin(|| self.is_done())) {
            let mut wakers = lock(&self.shared.wakers.0);
            wakers.issued += 1;
            let number = self.waiting.unwrap_or(wakers.issued);
            let replaced = wakers.waiting.insert(self.key(number), context.waker().clone());
            wakers.newest = Some(Instant::now());
            drop(wakers);
            drop(replaced);
            self.waiting = Some(number);
            self.shared.handshake.ring();
            if !self.is_done() && self.shared.alive().is_ok() {
                return Poll::Pending;
            }
        }
        Poll::Ready(self.wait(Duration::ZERO))
    }
}

impl Drop for Completion {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.waiting {
            // The waker is dropped after the lock, since it may own another completion.
            let _waker = lock(&self.shared.wakers.0).waiting.remove(&self.key(number));
        }
    }
}

/// A queue, a position in it, and a number that tells its waiters apart.
type Key = (usize, u64, u64);

/// The tasks that wait on a bus.
#[derive(Default)]
pub struct Wakers(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    waiting: BTreeMap<Key, Waker>,
    issued: u64,
    newest: Option<Instant>,
}

impl Wakers {
    /// Wakes each task whose command has finished or never will. If others still wait, returns when
    /// the newest began to.
    pub fn wake_ready(&self, shared: &Shared) -> Option<Instant> {
        let (mut wakers, mut ready) = (lock(&self.0), Vec::new());
        if wakers.waiting.is_empty() {
            return None;
        }
        for channel in shared.channels() {
            let reached = if shared.alive().is_ok() { channel.completed() } else { u64::MAX };
            ready.extend(
                wakers.waiting.extract_if(
                    (channel.index, 0, 0)..=(channel.index, reached, u64::MAX),
                    |_, _| true,
                ),
            );
        }
        let newest = wakers.newest.filter(|_| !wakers.waiting.is_empty());
        drop(wakers);
        ready.into_iter().for_each(|(_, waker)| waker.wake());
        newest
    }
}
