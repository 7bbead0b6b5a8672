//! Turns a typed or raw command into packets.
#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::internal::{Encoder, ReplyTo};
use sentinel_kernel::wire::{Control, DATA_ALIGN, GATE, Kind, MAX_PACKETS, PACKET_WORDS};
use sentinel_kernel::{Argument, Command, Handler, Returns, Serves};

use super::data::Placed;
use super::producer::{Producer, WhenFull};
use crate::buffer::Origin;
use crate::completion::{Completion, Ticket};
use crate::error::{Error, Result};
use crate::memory::Memory;
use crate::os::direct_store;
use crate::reply::Reply;
use crate::response::Response;
use crate::state::{Cursor, Words};

impl Producer {
    /// Submits `command`, with `flags` added to its control word.
    ///
    /// `T` must be the table that the bus was opened with, which [`Queue`](super::Queue) ensures.
    #[inline(always)]
    pub(super) fn send<'a, T, C, R>(
        &mut self,
        command: C,
        reply_to: ReplyTo,
        flags: u32,
        when_full: WhenFull,
    ) -> Result<Ticket>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        Ok(self.send_placed::<T, C, R>(command, reply_to, flags, when_full)?.0)
    }

    /// As [`send`](Self::send), and says where the command's data lies.
    #[inline(always)]
    fn send_placed<'a, T, C, R>(
        &mut self,
        command: C,
        reply_to: ReplyTo,
        flags: u32,
        when_full: WhenFull,
    ) -> Result<(Ticket, Placed)>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        // Another crate could give the command a second handler, which the table does not have.
        const {
            assert!(
                T::HANDLER.reply_bytes == size_of::<R>(),
                "the table's handler has another reply type"
            )
        };
        let mut control = T::HANDLER.control.for_blocks(self.blocks);
        let spans_blocks = const { T::HANDLER.control.is(Kind::Grid) } && self.blocks > 1;
        if !spans_blocks {
            control = control.with(flags);
        }
        let has_data = C::SLICES + C::RESULTS > 0;
        let placed =
            if has_data { self.place(&command, control, when_full)? } else { Placed::default() };
        let (mut cursor, mut usual) = (self.ring.cursor(), self.has_room(control));
        let mut needs_fence = has_data && cursor.is_direct();
        command.track(&mut |extent, _| {
            usual &= self.is_sole_user(extent);
            needs_fence |= cursor.is_direct() && Origin::take_need_for_fence(&extent);
        });
        if needs_fence {
            direct_store::fence();
        }
        if usual {
            command.track(&mut |extent, access| {
                if let Origin::Buffer(tracker) = Origin::of(&extent) {
                    tracker
                        .stamp_at_home(cursor.head + u64::from(control.packets()), access.writes);
                }
            });
        } else {
            std::hint::cold_path();
            command.track(&mut |extent, access| self.will_use(extent, access.writes));
            self.reserve(control, when_full)?;
            command
                .track(&mut |extent, access| self.stamp(extent, access.writes, control.packets()));
            cursor = self.ring.cursor();
        }
        if spans_blocks {
            control = self.across_blocks(&command, control, T::HANDLER.combines);
        }
        let encode = |words: &mut [u32]| {
            let mut encoder = Encoder::new(words, placed.addresses);
            if T::HANDLER.prefix_words > 0 {
                reply_to.encode(&mut encoder);
            }
            command.encode(&mut encoder);
        };
        // SAFETY: the table's handler for this opcode is `C`, each of its buffers is stamped, and its
        // data is placed.
        let ticket = unsafe { self.fill(cursor, control, encode) };
        if has_data {
            self.arenas.commit(&placed, self.ring.head());
        }
        Ok((ticket?, placed))
    }

    /// Says in a grid command's control word which of the blocks' waits it needs. It must be sent next.
    #[inline(always)]
    fn across_blocks<'a, C: Command<'a>>(
        &mut self,
        command: &C,
        mut control: Control,
        combines: bool,
    ) -> Control {
        let mut stays_on_device = C::RESULTS == 0;
        command.track(&mut |extent, access| {
            stays_on_device &= !access.writes
                || matches!(Origin::of(&extent), Origin::Buffer(tracker) if tracker.memory == Memory::Device);
        });
        if stays_on_device {
            control.0 &= !Control::TOUCHES;
        }
        let positions = self.head()..self.head() + u64::from(control.packets());
        // A traced command ends with a barrier, so that its span covers every block.
        let joins = !self.queue().trace.is_on()
            && self.hazards.admit(positions, combines, |mut each| command.track(&mut each));
        control.with(if joins { Control::JOINED } else { 0 })
    }

    #[inline(always)]
    fn place<'a>(
        &mut self,
        command: &impl Command<'a>,
        control: Control,
        when_full: WhenFull,
    ) -> Result<Placed> {
        let (kernel, queue) = (&self.kernel, self.ring.queue());
        kernel.heap.process.check()?;
        self.arenas.place(queue, command, control, |position| {
            if when_full == WhenFull::Refuse && queue.completed() < position {
                return kernel.alive().and(Err(Error::Full));
            }
            kernel.wait_until(kernel.config.timeout, || queue.completed() >= position)
        })
    }

    /// As [`send`](Self::send), and holds the command's result.
    #[inline(always)]
    pub(super) fn request<'a, T, C>(
        &mut self,
        command: C,
        flags: u32,
    ) -> Result<Response<C::Element>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler + Returns,
    {
        const { assert!(align_of::<C::Element>() <= DATA_ALIGN && C::RESULTS == 1) };
        self.request_as::<T, C, (), _>(command, flags, WhenFull::Wait)
    }

    /// As [`request`](Self::request), for elements `E` that need no more alignment than its own.
    #[inline(always)]
    pub(super) fn request_as<'a, T, C, R, E: Pod>(
        &mut self,
        command: C,
        flags: u32,
        when_full: WhenFull,
    ) -> Result<Response<E>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let (ticket, placed) =
            self.send_placed::<T, C, R>(command, ReplyTo::zeroed(), flags, when_full)?;
        let completion = Completion::new(Arc::clone(&self.kernel), ticket);
        Ok(Response::new(completion, placed.first_result_line, placed.shape))
    }

    /// As [`send`](Self::send), with a cell for the reply.
    #[inline(always)]
    pub(super) fn call<'a, T, C, R>(
        &mut self,
        command: C,
        flags: u32,
        when_full: WhenFull,
    ) -> Result<Reply<R>>
    where
        T: Serves<C::Key>,
        C: Command<'a> + Handler<R>,
        R: Pod,
    {
        let (kernel, queue) = (Arc::clone(&self.kernel), self.queue());
        let (cell, reply_to, in_use_until) = queue.replies.find(self.next_reply)?;
        if when_full == WhenFull::Refuse && queue.completed() < in_use_until {
            return kernel.alive().and(Err(Error::Full));
        }
        kernel.wait_until(kernel.config.timeout, || queue.completed() >= in_use_until)?;
        let ticket = self.send::<T, C, R>(command, reply_to, flags, when_full)?;
        self.next_reply = cell + 1;
        Ok(Reply::new(Completion::new(kernel, ticket), cell, reply_to.tag))
    }

    /// Submits words to whichever handler has `opcode`.
    ///
    /// # Safety
    ///
    /// As for [`Queue::try_submit_raw`](super::Queue::try_submit_raw).
    #[inline(always)]
    pub(crate) unsafe fn send_raw<const N: usize>(
        &mut self,
        opcode: u32,
        arguments: [u32; N],
        when_full: WhenFull,
    ) -> Result<Ticket> {
        let (control, skipped) = match self.queue().handler(opcode) {
            Some(handler) => (handler.control.for_blocks(self.blocks), handler.prefix_words),
            _ if opcode < GATE => (Control::new(Kind::Thread, opcode, 1), 0),
            _ => {
                return Err(Error::Invalid(format!(
                    "opcode {opcode} is out of range: use one below {GATE}"
                )));
            }
        };
        // Its words may hold addresses that its handler's type does not show.
        let control = control.with(if opcode == 0 { 0 } else { Control::TOUCHES });
        self.reserve(control, when_full)?;
        if opcode != 0 && self.ring.cursor().is_direct() {
            direct_store::fence();
        }
        let copy = |words: &mut [u32]| {
            words.iter_mut().zip(arguments).for_each(|(word, argument)| *word = argument)
        };
        // SAFETY: promised by the caller. A reply's return address stays zero.
        unsafe {
            if skipped == 0 {
                self.fill(self.ring.cursor(), control, copy)
            } else {
                self.fill(self.ring.cursor(), control, |words| copy(&mut words[skipped..]))
            }
        }
    }

    /// Writes a reserved command whose words `encode` gives.
    ///
    /// # Safety
    ///
    /// As for [`write`](Self::write).
    #[inline(always)]
    unsafe fn fill(
        &mut self,
        cursor: Cursor,
        control: Control,
        encode: impl FnOnce(&mut [u32]),
    ) -> Result<Ticket> {
        // SAFETY: promised by the caller.
        unsafe {
            match control.packets() as usize {
                1 => {
                    let mut words = Words::default();
                    encode(&mut words);
                    self.write(cursor, control, &[words])?;
                }
                count => {
                    let packets = &mut [[0; PACKET_WORDS]; MAX_PACKETS][..count];
                    encode(packets.as_flattened_mut());
                    self.write(cursor, control, packets)?;
                }
            }
        }
        Ok(self.ticket(control.packets()))
    }
}
