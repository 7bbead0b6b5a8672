//! Commands that run side by side.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::internal::ReplyTo;
use sentinel_kernel::wire::Control;
use sentinel_kernel::{Command, Handler, Returns, Serves, Table};

use super::producer::{Producer, WhenFull};
use crate::completion::Ticket;
use crate::error::Result;
use crate::reply::Reply;
use crate::response::Response;

/// Commands whose buffers stay borrowed for `'w`, until the last has been submitted. The borrow
/// checker so proves them independent, and the GPU runs thread and warp commands side by side.
///
/// The first comes after everything before it on the queue, and the next command outside the wave
/// comes after all of it. So a wave needs no closing, and one that is forgotten does no harm.
pub struct Wave<'w, T: Table> {
    producer: &'w mut Producer,
    flags: u32,
    /// Invariant, so that no command can borrow for less than the whole wave.
    borrows: PhantomData<fn(&'w ()) -> &'w ()>,
    table: PhantomData<fn(T) -> T>,
}

impl<'w, T: Table> Wave<'w, T> {
    /// `T` must be the producer's table.
    #[inline]
    pub(super) fn new(producer: &'w mut Producer) -> Self {
        Self { producer, flags: Control::WAVE, borrows: PhantomData, table: PhantomData }
    }

    /// As [`Queue::submit`](crate::Queue::submit).
    #[inline(always)]
    pub fn submit<C, R>(&mut self, command: C) -> Result<Ticket>
    where
        T: Serves<C::Key>,
        C: Command<'w> + Handler<R>,
        R: Pod,
    {
        let ticket = self.producer.send::<T, C, R>(
            command,
            ReplyTo::zeroed(),
            self.flags,
            WhenFull::Wait,
        )?;
        self.flags = Control::WAVE | Control::JOINED;
        Ok(ticket)
    }

    /// As [`Queue::call`](crate::Queue::call).
    #[inline(always)]
    pub fn call<C, R>(&mut self, command: C) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'w> + Handler<R>,
        R: Pod,
    {
        let reply = self.producer.call::<T, C, R>(command, self.flags, WhenFull::Wait)?;
        self.flags = Control::WAVE | Control::JOINED;
        Ok(reply)
    }

    /// As [`Queue::request`](crate::Queue::request).
    #[inline(always)]
    pub fn request<C>(&mut self, command: C) -> Result<Response<C::Element>>
    where
        T: Serves<C::Key>,
        C: Command<'w> + Handler + Returns,
    {
        let response = self.producer.request::<T, C>(command, self.flags)?;
        self.flags = Control::WAVE | Control::JOINED;
        Ok(response)
    }

    /// Ends the wave, and gives a ticket for everything that its queue has been sent.
    #[inline]
    pub fn close(self) -> Ticket {
        self.producer.last()
    }
}
