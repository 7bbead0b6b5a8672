//! Commands that run side by side.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::internal::ReplyTo;
use sentinel_kernel::wire::Control;
use sentinel_kernel::{Command, Handler, Serves, Table};

use super::{Queue, WhenFull};
use crate::{Reply, Result, Ticket};

/// Commands whose buffers stay borrowed for `'w`, until the last has been submitted. The borrow
/// checker so proves them independent, and the GPU runs thread and warp commands side by side.
///
/// The first comes after everything before it on the queue, and the next command outside the wave
/// comes after all of it. So a wave needs no closing, and one that is forgotten does no harm.
pub struct Wave<'w, T: Table> {
    queue: &'w mut Queue<T>,
    flags: u32,
    /// Invariant, so that no command can borrow for less than the whole wave.
    borrows: PhantomData<fn(&'w ()) -> &'w ()>,
}

impl<'w, T: Table> Wave<'w, T> {
    #[inline]
    pub(super) fn new(queue: &'w mut Queue<T>) -> Self {
        Self { queue, flags: Control::WAVE, borrows: PhantomData }
    }

    /// As [`Queue::submit`].
    #[inline(always)]
    pub fn submit<C, R>(&mut self, command: C) -> Result<Ticket>
    where
        T: Serves<C::Key>,
        C: Command<'w> + Handler<R>,
        R: Pod,
    {
        let ticket = self.queue.producer.send::<T, C, R>(
            command,
            ReplyTo::zeroed(),
            self.flags,
            WhenFull::Wait,
        )?;
        self.flags = Control::WAVE | Control::JOINED;
        Ok(ticket)
    }

    /// As [`Queue::call`].
    #[inline(always)]
    pub fn call<C, R>(&mut self, command: C) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'w> + Handler<R>,
        R: Pod,
    {
        let reply = self.queue.call_with(command, self.flags)?;
        self.flags = Control::WAVE | Control::JOINED;
        Ok(reply)
    }

    /// Ends the wave, and gives a ticket for everything that its queue has been sent.
    #[inline]
    pub fn close(self) -> Ticket {
        self.queue.last()
    }
}
