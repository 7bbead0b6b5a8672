//! The host's end of [`Hold`].
#![allow(unsafe_code)]

use sentinel_host::{Buffer, Pinned, Queue, Result, Ticket};
use sentinel_kernel::Atomics;

use crate::{Hold, LatchWords, Tests, Thread};

/// Keeps commands and kernels running until it is opened or dropped.
pub struct Latch(Buffer<u64, Pinned>);

impl Latch {
    /// A closed latch.
    pub fn new(queue: &Queue<Tests>) -> Result<Self> {
        queue.pinned_zeroed(2).map(Self)
    }

    /// Submits a thread command that waits for the latch.
    pub fn hold(&mut self, queue: &mut Queue<Tests>) -> Result<Ticket> {
        queue.submit(Hold::<Thread>::new(self.handle()))
    }

    /// The argument of [`Hold`].
    pub fn handle(&mut self) -> Atomics<'_, u64> {
        self.0.atomics()
    }

    /// The argument of the `hold` kernel.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    fn words(&self) -> &LatchWords {
        // SAFETY: the buffer is two pinned words, which are only ever accessed as these.
        unsafe { &*(self.address() as *const LatchWords) }
    }

    /// Whether anything has begun to wait for it.
    pub fn is_reached(&self) -> bool {
        self.words().reached.acquire() != 0
    }

    /// Lets its waiters go on.
    pub fn open(&self) {
        self.words().open.release(1);
    }
}

impl Drop for Latch {
    fn drop(&mut self) {
        self.open();
    }
}
