//! Submitting commands and waiting for them.

mod cache;
mod producer;
mod send;
mod wave;

use std::iter;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::internal::ReplyTo;
use sentinel_kernel::{Command, Handler, Serves, Table};

pub(crate) use producer::{Producer, WhenFull};
pub use wave::Wave;

use crate::channel::Channel;
use crate::residency::Session;
use crate::shared::Shared;
use crate::{Completion, DeviceInfo, Error, Failure, Fence, Reply, Result, Ticket};

/// A ring of commands with one producer. Its commands take effect in order, and each sees the
/// writes of those before it.
///
/// Queues share no lock. A command that uses a buffer which another queue has written, or writes one
/// that another has used, waits for that on the GPU.
#[repr(align(128))]
pub struct Queue<T: Table> {
    pub(crate) producer: Producer,
    next_reply: usize,
    table: PhantomData<fn(T) -> T>,
}

impl<T: Table> Queue<T> {
    pub(crate) fn new(session: Arc<Session>) -> Result<Self> {
        Ok(Self { producer: Producer::new(session)?, next_reply: 0, table: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.producer.shared
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.producer.session
    }

    /// The channel of a ticket that this bus gave.
    #[inline(always)]
    pub(crate) fn channel_of(&self, ticket: Ticket) -> Result<&Channel> {
        let own = self.producer.channel();
        let channel = if ticket.queue as usize == own.index {
            Some(own)
        } else {
            self.shared().channels().nth(ticket.queue as usize)
        };
        // A bus that has gone may have had the same address.
        match channel {
            Some(channel)
                if ticket.bus == Arc::as_ptr(self.shared()) as usize
                    && ticket.end <= channel.head() =>
            {
                Ok(channel)
            }
            _ => Err(Error::NotOurs("ticket")),
        }
    }

    /// This queue's index on its bus, as a [`Failure`] gives it.
    pub fn index(&self) -> usize {
        self.producer.channel().index
    }

    /// The device that the bus is on.
    pub fn device(&self) -> &DeviceInfo {
        &self.shared().info
    }

    /// The settings that the bus was opened with.
    pub fn config(&self) -> &crate::Config {
        &self.shared().config
    }

    /// Sends a command, waiting up to [`Config::timeout`](crate::Config::timeout) for room in the
    /// ring. Any reply is discarded.
    #[inline(always)]
    pub fn submit<'a, C, R>(&mut self, command: C) -> Result<Ticket>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        self.producer.send::<T, C, R>(command, ReplyTo::zeroed(), 0, WhenFull::Wait)
    }

    /// Sends a command, or gives [`Error::Full`] at once.
    #[inline(always)]
    pub fn try_submit<'a, C, R>(&mut self, command: C) -> Result<Ticket>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        self.producer.send::<T, C, R>(command, ReplyTo::zeroed(), 0, WhenFull::Refuse)
    }

    /// Sends a command as [`submit`](Self::submit) does, and keeps its reply.
    #[inline(always)]
    pub fn call<'a, C, R>(&mut self, command: C) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let reply = self.call_with(command, 0)?;
        self.producer.hand_over();
        Ok(reply)
    }

    #[inline(always)]
    fn call_with<'a, C, R>(&mut self, command: C, flags: u32) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let (shared, channel) = (Arc::clone(self.shared()), self.producer.channel());
        let (cell, reply_to, in_use_until) = channel.replies.find(self.next_reply)?;
        shared.wait_until(shared.config.timeout, || channel.completed() >= in_use_until)?;
        let ticket = self.producer.send::<T, C, R>(command, reply_to, flags, WhenFull::Wait)?;
        self.next_reply = cell + 1;
        Ok(Reply::new(Completion::new(shared, ticket), cell, reply_to.tag))
    }

    /// Starts a wave of commands that run side by side.
    #[inline]
    pub fn wave(&mut self) -> Wave<'_, T> {
        Wave::new(self)
    }

    /// A ticket for everything that this queue has been sent so far.
    #[inline]
    pub fn last(&self) -> Ticket {
        self.producer.ticket(self.producer.head().min(1) as u32)
    }

    /// Waits for a command of any queue of the bus. Fails if it, or one before it, has failed.
    #[inline(always)]
    pub fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        self.producer.hand_over();
        self.shared().wait_for(self.channel_of(ticket)?, ticket.end, timeout)
    }

    /// Waits for everything that this queue has been sent.
    #[inline]
    pub fn finish(&self, timeout: Duration) -> Result<()> {
        self.wait(self.last(), timeout)
    }

    /// Whether a command has finished. Fails if it, or one before it, has failed, or if it never will.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> Result<bool> {
        let (shared, channel) = (self.shared(), self.channel_of(ticket)?);
        if channel.completed() >= ticket.end {
            shared.outcome(channel, ticket.end).map(|()| true)
        } else {
            shared.alive().map(|()| false)
        }
    }

    /// A handle on a command that another thread can wait for, or a task can `await`.
    #[inline]
    pub fn completion(&self, ticket: Ticket) -> Result<Completion> {
        self.channel_of(ticket).map(|_| Completion::new(Arc::clone(self.shared()), ticket))
    }

    /// Has this queue's later commands wait, on the GPU, for a command of another queue. If that
    /// queue has failed by then, so does this one.
    pub fn after(&mut self, ticket: Ticket) -> Result<()> {
        let queue = self.channel_of(ticket)?.index;
        self.producer.will_follow(queue, ticket.end);
        self.producer.reserve_wait()
    }

    /// This queue's commands that have not finished.
    pub fn pending(&self) -> u64 {
        self.producer.channel().commands().1
    }

    /// The fence with this number, below [`FENCES`](crate::FENCES). It belongs to the first queue
    /// that asks for it.
    pub fn fence(&self, id: usize) -> Result<Fence> {
        Fence::claim(self.shared(), id, self.index())
    }

    /// Has `fence` rise by one when everything sent so far has finished, and gives the value that
    /// it will then have. After a command, this sends nothing and never waits.
    #[inline]
    pub fn signal(&mut self, fence: &Fence) -> Result<u64> {
        if !Arc::ptr_eq(&fence.shared, self.shared()) || fence.queue != self.index() {
            return Err(Error::NotOurs("fence"));
        }
        if fence.signals.latest() == self.producer.head() {
            self.producer.pad()?;
        }
        Ok(fence.signals.mark(self.producer.head()))
    }

    /// Tells the CPU that the last command is about to be waited for in some way other than
    /// [`wait`](Self::wait), such as on a fence. This saves about 0.1 µs, and slows a stream of commands.
    #[inline(always)]
    pub fn expedite(&self) {
        self.producer.hand_over();
    }

    /// Waits for everything that this queue has been sent, then clears its failures and gives the
    /// first, if there were any.
    ///
    /// Waits and reads then succeed again, although buffers may hold what a failed command left.
    /// A queue that was already told to wait for this one still fails, so after a failure this also
    /// waits until the other queues have reached their waits.
    pub fn acknowledge(&mut self, timeout: Duration) -> Result<Option<Failure>> {
        self.acknowledge_with(timeout, |_| false)
    }

    /// Acknowledges this queue's failures, and those of the other channels that `includes` picks.
    pub(crate) fn acknowledge_with(
        &mut self,
        timeout: Duration,
        includes: impl Fn(&Channel) -> bool,
    ) -> Result<Option<Failure>> {
        let (shared, start) = (self.shared(), Instant::now());
        let (mut left, mut failed) = (timeout, Vec::new());
        let others = shared.channels().filter(|channel| includes(channel));
        for channel in iter::once(self.producer.channel()).chain(others) {
            match shared.wait_for(channel, channel.head(), left) {
                Err(Error::Failed(failure)) => failed.push((channel, *failure)),
                other => other?,
            }
            left = timeout.saturating_sub(start.elapsed());
        }
        let Some((_, first)) = failed.first().cloned() else {
            return Ok(None);
        };
        shared.wait_for_waits(left)?;
        failed.iter().for_each(|(channel, failure)| channel.acknowledge(failure.command));
        self.producer.forget_waits();
        Ok(Some(first))
    }
}
