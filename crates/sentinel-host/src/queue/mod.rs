//! Submitting commands and waiting for them.

mod data;
mod hazards;
mod producer;
mod send;
mod wave;

use std::iter;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::internal::ReplyTo;
use sentinel_kernel::{Command, Handler, Returns, Serves, Table};

pub(crate) use producer::{Producer, WhenFull};
pub use wave::Wave;

use crate::backend::DeviceInfo;
use crate::buffer::{Buffer, Pinned};
use crate::completion::{Completion, Ticket};
use crate::config::Config;
use crate::error::{Error, Failure, Result};
use crate::fence::Fence;
use crate::memory::Memory;
use crate::reply::Reply;
use crate::residency::ResidentKernel;
use crate::response::Response;
use crate::session::Session;
use crate::state::{QueueState, RingPlacement};

/// A ring of commands with one producer. Its commands take effect in order, and each sees the
/// writes of those before it.
///
/// Queues share no lock. A command that uses a buffer which another queue has written, or writes one
/// that another has used, waits for that on the GPU.
#[repr(align(128))]
pub struct Queue<T: Table> {
    pub(crate) producer: Producer,
    session: Arc<Session>,
    table: PhantomData<fn(T) -> T>,
}

impl<T: Table> Queue<T> {
    pub(crate) fn new(session: Arc<Session>) -> Result<Self> {
        let producer = Producer::new(Arc::clone(&session.pool.kernel), session.take_queue()?);
        Ok(Self { producer, session, table: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn kernel(&self) -> &Arc<ResidentKernel> {
        &self.producer.kernel
    }

    pub(crate) fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// The queue of a ticket that this bus gave.
    #[inline(always)]
    pub(crate) fn queue_of(&self, ticket: Ticket) -> Result<&QueueState> {
        let own = self.producer.queue();
        let queue = if ticket.queue as usize == own.index {
            Some(own)
        } else {
            self.kernel().queues.iter().nth(ticket.queue as usize).map(Arc::as_ref)
        };
        // A bus that has gone may have had the same address.
        match queue {
            Some(queue)
                if ticket.bus == Arc::as_ptr(self.kernel()) as usize
                    && ticket.end <= queue.head() =>
            {
                Ok(queue)
            }
            _ => Err(Error::NotOurs("ticket")),
        }
    }

    /// This queue's index on its bus, as a [`Failure`] gives it.
    pub fn index(&self) -> usize {
        self.producer.queue().index
    }

    /// The device that the bus is on.
    pub fn device(&self) -> &DeviceInfo {
        &self.kernel().info
    }

    /// The settings that the bus was opened with.
    pub fn config(&self) -> &Config {
        &self.kernel().config
    }

    /// Which memory this queue's ring is in, and why.
    pub fn ring(&self) -> &RingPlacement {
        &self.producer.queue().placement
    }

    /// Sends a command, waiting up to [`Config::timeout`] for room in the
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
        let reply = self.producer.call::<T, C, R>(command, 0, WhenFull::Wait)?;
        self.producer.expedite();
        Ok(reply)
    }

    /// Sends a command as [`submit`](Self::submit) does, and keeps what it writes to its
    /// [`Out`](sentinel_kernel::Out).
    #[inline(always)]
    pub fn request<'a, C>(&mut self, command: C) -> Result<Response<C::Element>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler + Returns,
    {
        let response = self.producer.request::<T, C>(command, 0)?;
        self.producer.expedite();
        Ok(response)
    }

    /// As [`call`](Self::call), but gives [`Error::Full`] at once.
    #[inline(always)]
    pub fn try_call<'a, C, R>(&mut self, command: C) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let reply = self.producer.call::<T, C, R>(command, 0, WhenFull::Refuse)?;
        self.producer.expedite();
        Ok(reply)
    }

    /// As [`request`](Self::request) for code that is generic over a table, but gives
    /// [`Error::Full`] at once. Without an `Out`, the result is empty.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_request_bytes<'a, C, R>(&mut self, command: C) -> Result<Response<u8>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let response = self.producer.request_as::<T, C, R, u8>(command, 0, WhenFull::Refuse)?;
        self.producer.expedite();
        Ok(response)
    }

    /// Starts a wave of commands that run side by side.
    #[inline]
    pub fn wave(&mut self) -> Wave<'_, T> {
        Wave::new(&mut self.producer)
    }

    /// A ticket for everything that this queue has been sent so far.
    #[inline]
    pub fn last(&self) -> Ticket {
        self.producer.last()
    }

    /// Waits for a command of any queue of the bus. Fails if it, or one before it, has failed.
    #[inline(always)]
    pub fn wait(&self, ticket: Ticket, timeout: Duration) -> Result<()> {
        self.producer.expedite();
        self.kernel().wait_for(self.queue_of(ticket)?, ticket.end, timeout)
    }

    /// Waits for everything that this queue has been sent.
    #[inline]
    pub fn finish(&self, timeout: Duration) -> Result<()> {
        self.wait(self.last(), timeout)
    }

    /// Whether a command has finished. Fails if it, or one before it, has failed, or if it never will.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> Result<bool> {
        let (kernel, queue) = (self.kernel(), self.queue_of(ticket)?);
        kernel.heap.process.check()?;
        if queue.completed() >= ticket.end {
            queue.outcome(ticket.end).map(|()| true)
        } else {
            kernel.alive().map(|()| false)
        }
    }

    /// A handle on a command that another thread can wait for, or a task can `await`.
    #[inline]
    pub fn completion(&self, ticket: Ticket) -> Result<Completion> {
        self.queue_of(ticket).map(|_| Completion::new(Arc::clone(self.kernel()), ticket))
    }

    /// Has this queue's later commands wait, on the GPU, for a command of another queue. If that
    /// queue has failed by then, so does this one.
    pub fn after(&mut self, ticket: Ticket) -> Result<()> {
        let queue = self.queue_of(ticket)?.index;
        self.producer.will_follow(queue, ticket.end);
        self.producer.reserve_wait()
    }

    /// This queue's commands that have not finished.
    pub fn pending(&self) -> u64 {
        self.producer.queue().commands().1
    }

    /// The fence with this number, below [`FENCES`](crate::FENCES). It belongs to the first queue
    /// that asks for it.
    pub fn fence(&self, id: usize) -> Result<Fence> {
        self.session.fences.claim(self.kernel(), id, self.index())
    }

    /// Has `fence` rise by one when everything sent so far has finished, and gives the value that
    /// it will then have. After a command, this sends nothing and never waits.
    #[inline]
    pub fn signal(&mut self, fence: &Fence) -> Result<u64> {
        self.kernel().heap.process.check()?;
        if !Arc::ptr_eq(&fence.kernel, self.kernel()) || fence.queue != self.index() {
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
        self.producer.expedite();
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

    /// Acknowledges this queue's failures, and those of the others that `includes` picks.
    pub(crate) fn acknowledge_with(
        &mut self,
        timeout: Duration,
        includes: impl Fn(&QueueState) -> bool,
    ) -> Result<Option<Failure>> {
        let (kernel, start) = (self.kernel(), Instant::now());
        let (mut left, mut failed) = (timeout, Vec::new());
        let others = kernel.queues.iter().map(Arc::as_ref).filter(|queue| includes(queue));
        for queue in iter::once(self.producer.queue()).chain(others) {
            match kernel.wait_for(queue, queue.head(), left) {
                Err(Error::Failed(failure)) => failed.push((queue, *failure)),
                other => other?,
            }
            left = timeout.saturating_sub(start.elapsed());
        }
        let Some((_, first)) = failed.first().cloned() else {
            return Ok(None);
        };
        kernel.wait_for_waits(left)?;
        failed.iter().for_each(|(queue, failure)| queue.acknowledge(failure.command));
        self.producer.forget_waits();
        Ok(Some(first))
    }
}

/// Buffers belong to the bus, not to the queue that made them.
impl<Ops: Table> Queue<Ops> {
    /// A buffer of `len` zeros.
    pub fn zeroed<T: Pod>(&self, memory: Memory, len: usize) -> Result<Buffer<T>> {
        self.zeros(memory, len)
    }

    /// A pinned buffer of `len` zeros.
    pub fn pinned_zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T, Pinned>> {
        self.zeros(Memory::Pinned, len)
    }

    /// A copy of `data` in device memory.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        self.copy_of(Memory::Device, data)
    }

    /// A copy of `data` in pinned memory.
    pub fn pinned<T: Pod>(&self, data: &[T]) -> Result<Buffer<T, Pinned>> {
        self.copy_of(Memory::Pinned, data)
    }

    fn zeros<T: Pod, M>(&self, memory: Memory, len: usize) -> Result<Buffer<T, M>> {
        let mut buffer = Buffer::unfilled(&self.session().pool, memory, len)?;
        buffer.slice_mut(..).zero()?;
        Ok(buffer)
    }

    fn copy_of<T: Pod, M>(&self, memory: Memory, data: &[T]) -> Result<Buffer<T, M>> {
        let mut buffer = Buffer::unfilled(&self.session().pool, memory, data.len())?;
        buffer.copy_from(data)?;
        Ok(buffer)
    }
}
