//! Ordering between a queue and ordinary CUDA streams, with no round trip through the host.
//!
//! A relaunch can be stuck behind a stream that waits, when they share a hardware channel, or
//! behind a driver lock whose holder waits for that stream. So a stream never waits for a launch
//! that is not yet enqueued, and the driver is told of each dependency through an event.
#![allow(unsafe_code)]

use std::any::Any;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use sentinel_kernel::Table;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::wire::GATE;

use crate::backend::cuda::{CudaStream, Gpu};
use crate::buffer::{Slice, SliceMut};
use crate::completion::Ticket;
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::residency::Goal;

/// A slice that is lent to a stream: for reading if it came from a [`Slice`], and for writing too
/// if from a [`SliceMut`].
pub struct Loan<'a> {
    extent: Extent,
    writes: bool,
    borrow: PhantomData<&'a ()>,
}

impl<'a, T: Pod, M> From<Slice<'a, T, M>> for Loan<'a> {
    fn from(slice: Slice<'a, T, M>) -> Self {
        Self { extent: slice.extent(), writes: false, borrow: PhantomData }
    }
}

impl<'a, T: Pod, M> From<SliceMut<'a, T, M>> for Loan<'a> {
    fn from(slice: SliceMut<'a, T, M>) -> Self {
        Self { extent: slice.shared().extent(), writes: true, borrow: PhantomData }
    }
}

impl<T: Table> Queue<T> {
    fn gpu(&self) -> Result<&Gpu> {
        self.kernel().heap.process.check()?;
        (self.kernel().device() as &dyn Any).downcast_ref().ok_or_else(|| {
            Error::Unsupported(
                "the CPU backend has no CUDA streams: wait on the host instead".into(),
            )
        })
    }

    /// Has the later work of `stream` wait until a command has finished, well or badly.
    ///
    /// This ends the current launch at that command, which takes tens of microseconds.
    pub fn hold_stream<'s>(&self, stream: impl Into<CudaStream<'s>>, ticket: Ticket) -> Result<()> {
        let (gpu, queue, stream) = (self.gpu()?, self.queue_of(ticket)?, stream.into());
        gpu.check_stream(stream)?;
        if queue.completed() >= ticket.end {
            return Ok(());
        }
        let completed = ptr::from_ref(&queue.status.progress.completed) as u64;
        // SAFETY: the word is freed only when no launch is running and all
        // commands have finished, by a call that waits for the device.
        let hold = || unsafe { gpu.hold_stream(stream, completed, ticket.end) };
        self.kernel().launch_to(
            Goal { queue: queue.index, position: ticket.end },
            || gpu.prepare_for_goal(self.kernel().context.address),
            hold,
        )
    }

    /// Has this queue's later commands wait for the work that `stream` has now, and gives a ticket
    /// for that work. The kernel still parks, and other queues go on meanwhile until a stream is held.
    pub fn after_stream<'s>(&mut self, stream: impl Into<CudaStream<'s>>) -> Result<Ticket> {
        self.producer.reserve_wait()?;
        let gate = self.open_gate_after(stream.into())?;
        self.wait_for_gate(gate, &[])
    }

    /// Whether `stream` has no work left, so that [`after_stream`](Self::after_stream), which costs
    /// several times as much, is not needed.
    pub fn is_stream_idle<'s>(&self, stream: impl Into<CudaStream<'s>>) -> Result<bool> {
        self.gpu()?.is_idle(stream.into())
    }

    /// Lends slices to ordinary kernels or copies, which `enqueue` puts on `stream`. It is given
    /// their addresses.
    ///
    /// The stream first waits for this queue and for the slices' other uses. Later commands on this
    /// queue, later uses of the buffers and reuse of their memory all wait for the stream.
    ///
    /// If the bus cannot be made to wait for the stream, this waits for it and then fails. If even
    /// that is impossible, as when `enqueue` has begun a capture, the bus runs no more commands.
    pub fn lend<'s, R, const N: usize>(
        &mut self,
        stream: impl Into<CudaStream<'s>>,
        loans: [Loan<'_>; N],
        enqueue: impl FnOnce([u64; N]) -> R,
    ) -> Result<R> {
        let stream = stream.into();
        loans.iter().for_each(|loan| self.producer.will_use(loan.extent, loan.writes));
        self.producer.reserve_wait()?;
        self.hold_stream(stream, self.last())?;
        let addresses = loans.each_ref().map(|loan| loan.extent.address);
        // Whatever it enqueued before a panic still has the buffers.
        let result = catch_unwind(AssertUnwindSafe(|| enqueue(addresses)));
        let recorded = self.end_loans(stream, &loans);
        let result = result.unwrap_or_else(|panic| resume_unwind(panic));
        recorded.map(|()| result)
    }

    /// Has whatever next uses the buffers come after the stream's work. A packet must be reserved.
    fn end_loans(&mut self, stream: CudaStream<'_>, loans: &[Loan<'_>]) -> Result<()> {
        let error = match self.open_gate_after(stream) {
            Ok(gate) => return self.wait_for_gate(gate, loans).map(drop),
            Err(error) => error,
        };
        if self.gpu()?.synchronize(stream).is_err() {
            // Nothing will say when the work is over, so the buffers stay busy for good.
            self.kernel().die(error.clone());
            self.wait_for_gate(u64::MAX, loans)?;
        }
        Err(error)
    }

    /// Gives the value that the queue's gate reaches once `stream` has done its present work.
    fn open_gate_after(&mut self, stream: CudaStream<'_>) -> Result<u64> {
        let queue = self.producer.queue();
        let (gate, value) =
            (ptr::from_ref(&queue.status.gate) as u64, queue.gates.load(Relaxed) + 1);
        // SAFETY: the caller writes a wait for the value, which the word outlives.
        unsafe { self.gpu()?.open_gate_after(stream, queue.index, gate, value) }?;
        queue.gates.store(value, Relaxed);
        Ok(value)
    }

    /// Writes the reserved packet as a wait for the gate, and the last use of the loans.
    fn wait_for_gate(&mut self, value: u64, loans: &[Loan<'_>]) -> Result<Ticket> {
        loans.iter().for_each(|loan| self.producer.stamp(loan.extent, loan.writes, 1));
        self.producer.write_wait(GATE, value).map(|()| self.last())
    }
}
