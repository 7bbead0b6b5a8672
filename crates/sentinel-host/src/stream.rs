//! Ordering between a queue and ordinary CUDA streams, with no round trip through the host.
//!
//! A relaunch can be stuck behind a stream that waits, when they share a hardware channel, or
//! behind a driver lock whose holder waits for that stream. So a stream never waits for a launch
//! that is not yet enqueued, and the driver is told of each dependency through an event.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use cust::sys::CUstream;
use sentinel_kernel::Table;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::wire::GATE;

use crate::backend::cuda::Gpu;
use crate::residency::Goal;
use crate::{Error, Queue, Result, Slice, SliceMut, Ticket};

/// A borrowed CUDA stream of the device's primary context, that is not being captured.
#[derive(Clone, Copy)]
pub struct CudaStream<'a>(CUstream, PhantomData<&'a ()>);

impl CudaStream<'_> {
    /// # Safety
    ///
    /// `stream` must be a `CUstream` or `cudaStream_t` that outlives the result.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.cast(), PhantomData)
    }
}

impl<'a> From<&'a cust::stream::Stream> for CudaStream<'a> {
    fn from(stream: &'a cust::stream::Stream) -> Self {
        Self(stream.as_inner(), PhantomData)
    }
}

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
        self.shared().device().as_gpu().ok_or_else(|| {
            Error::Unsupported(
                "the CPU backend has no CUDA streams: wait on the host instead".into(),
            )
        })
    }

    /// Has the later work of `stream` wait until a command has finished, well or badly.
    ///
    /// This ends the current launch at that command, which takes tens of microseconds.
    pub fn hold_stream<'s>(&self, stream: impl Into<CudaStream<'s>>, ticket: Ticket) -> Result<()> {
        let (gpu, channel, stream) = (self.gpu()?, self.channel_of(ticket)?, stream.into().0);
        if channel.completed() >= ticket.end {
            return Ok(());
        }
        let completed = ptr::from_ref(&channel.status.progress.completed) as u64;
        // SAFETY: the stream is borrowed. The word is freed only when no launch is running and all
        // commands have finished, by a call that waits for the device.
        let hold = || unsafe { gpu.hold_stream(stream, completed, ticket.end) };
        self.shared().launch_to(
            Goal { queue: channel.index, position: ticket.end },
            || gpu.prepare_for_goal(self.shared().context),
            hold,
        )
    }

    /// Has this queue's later commands wait for the work that `stream` has now, and gives a ticket
    /// for that work. The kernel still parks, and other queues go on meanwhile until a stream is held.
    pub fn after_stream<'s>(&mut self, stream: impl Into<CudaStream<'s>>) -> Result<Ticket> {
        self.producer.reserve_wait()?;
        self.wait_for_reserved(stream.into(), &[])
    }

    /// Lends slices to ordinary kernels or copies, which `enqueue` puts on `stream`. It is given
    /// their addresses.
    ///
    /// The stream first waits for this queue and for the slices' other uses. Later commands on this
    /// queue, later uses of the buffers and reuse of their memory all wait for the stream.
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
        let recorded = self.wait_for_reserved(stream, &loans);
        let result = result.unwrap_or_else(|panic| resume_unwind(panic));
        recorded.map(|_| result)
    }

    fn wait_for_reserved(&mut self, stream: CudaStream<'_>, loans: &[Loan<'_>]) -> Result<Ticket> {
        let channel = self.producer.channel();
        let (gate, value) =
            (ptr::from_ref(&channel.status.gate) as u64, channel.gates.load(Relaxed) + 1);
        // SAFETY: the stream is borrowed, and the word outlives the wait that is written below.
        unsafe { self.gpu()?.open_gate_after(stream.0, channel.index, gate, value) }?;
        channel.gates.store(value, Relaxed);
        loans.iter().for_each(|loan| self.producer.stamp(loan.extent, loan.writes, 1));
        self.producer.write_wait(GATE, value);
        Ok(self.last())
    }
}
