//! Waiting for the kernel, and relaunching it meanwhile.

use std::time::Duration;

use super::kernel::ResidentKernel;
use crate::error::Result;
use crate::os::{poll, spin};
use crate::state::QueueState;

impl ResidentKernel {
    /// Waits for something that the kernel will do.
    #[inline(always)]
    pub fn wait_until(&self, timeout: Duration, ready: impl Fn() -> bool) -> Result<()> {
        self.heap.process.check()?;
        if ready() || !timeout.is_zero() && spin(&ready) {
            Ok(())
        } else {
            self.wait_long(timeout, &ready)
        }
    }

    #[cold]
    fn wait_long(&self, timeout: Duration, ready: &dyn Fn() -> bool) -> Result<()> {
        // The supervisor would relaunch too, but up to a tick later.
        poll(timeout, ready, || {
            if self.is_parked() && self.queues.has_work() { self.wake() } else { self.alive() }
        })
    }

    /// Waits until a queue has completed `position`, and fails if a command before that has.
    #[inline(always)]
    pub fn wait_for(&self, queue: &QueueState, position: u64, timeout: Duration) -> Result<()> {
        self.heap.process.check()?;
        queue.note_wait(position);
        self.wait_until(timeout, || queue.completed() >= position)?;
        queue.outcome(position)
    }

    /// Waits until each queue is past the waits that it has been sent, which look for failures only
    /// when they are reached.
    pub fn wait_for_waits(&self, timeout: Duration) -> Result<()> {
        let waits: Vec<_> =
            self.queues.iter().map(|queue| (queue, queue.overhead.marks())).collect();
        self.wait_until(timeout, || {
            waits
                .iter()
                .all(|(queue, marks)| queue.overhead.has_reached(*marks, || queue.completed()))
        })
    }
}
