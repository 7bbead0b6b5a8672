//! A buffer's memory, and whose turn it is: the commands', the host's or another library's.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use sentinel_host::{Buffer, Memory, Monitor, SliceMut};
use sentinel_kernel::Argument;

use crate::error::{BorrowError, raise};
use crate::export::Uses;
use crate::lock;
use crate::wait::Retry;

/// Dropped buffers that a stream may still use.
static DROPPED: Mutex<Vec<(Buffer<u8>, Uses)>> = Mutex::new(Vec::new());

/// The address of the bus's record of a buffer's uses, which lasts as long as the buffer.
pub fn tracker_of(buffer: &Buffer<u8>) -> usize {
    let mut tracker = 0;
    buffer.read().track(&mut |extent, _| tracker = extent.tracker as usize);
    tracker
}

/// The counts rise only with the GIL, so a command that finds them at 0 can be sent.
pub struct Storage {
    pub address: u64,
    pub tracker: usize,
    pub memory: Memory,
    /// The GPU whose memory it is.
    pub gpu: Option<u32>,
    monitor: Monitor,
    timeout: Duration,
    /// Missing only for a moment. It is locked without the GIL.
    buffer: Mutex<Option<Buffer<u8>>>,
    /// The copies in or out that are under way.
    copies: AtomicUsize,
    /// Other libraries' arrays on it.
    arrays: AtomicUsize,
    /// What the arrays that are gone have left to run.
    uses: Mutex<Uses>,
    has_uses: AtomicBool,
}

impl Storage {
    pub fn new(buffer: Buffer<u8>, gpu: Option<u32>, monitor: Monitor, timeout: Duration) -> Self {
        lock(&DROPPED).retain_mut(|(_, uses)| !uses.are_over());
        Self {
            address: buffer.address(),
            tracker: tracker_of(&buffer),
            memory: buffer.memory(),
            gpu: gpu.filter(|_| buffer.memory() == Memory::Device),
            monitor,
            timeout,
            buffer: Mutex::new(Some(buffer)),
            copies: 0.into(),
            arrays: 0.into(),
            uses: Mutex::default(),
            has_uses: false.into(),
        }
    }

    /// Whether a command may use it now, and not only later. Fails if waiting would not help.
    #[inline]
    pub fn admit(&self) -> PyResult<bool> {
        if self.arrays.load(Acquire) > 0 {
            return Err(BorrowError::new_err(
                "an array from `from_dlpack` has the buffer: delete that, or `borrow` it instead",
            ));
        }
        Ok(self.copies.load(Acquire) == 0 && self.uses_are_over())
    }

    #[inline]
    fn uses_are_over(&self) -> bool {
        !self.has_uses.load(Acquire) || {
            let mut uses = lock(&self.uses);
            let are_over = uses.are_over();
            self.has_uses.store(!are_over, Relaxed);
            are_over
        }
    }

    /// Waits until `is_free` and the commands are over, and returns without letting go of the GIL.
    fn wait(&self, py: Python<'_>, is_free: impl Fn() -> PyResult<bool>) -> PyResult<()> {
        if let Err(forked @ sentinel_host::Error::Forked) = self.monitor.check() {
            return Err(raise(forked));
        }
        let mut retry = Retry::new(self.timeout);
        while !is_free()? || lock(&self.buffer).as_ref().and_then(Buffer::outcome).is_none() {
            retry.pause(py)?;
        }
        Ok(())
    }

    /// Gives `copy` some of the bytes, without the GIL, once nothing else uses them.
    pub fn copy(
        &self,
        py: Python<'_>,
        bytes: Range<usize>,
        copy: impl FnOnce(SliceMut<'_, u8>) -> sentinel_host::Result<()> + Send,
    ) -> PyResult<()> {
        self.wait(py, || self.admit())?;
        self.copies.fetch_add(1, Relaxed);
        let copied = py.detach(|| {
            let copied = copy(lock(&self.buffer).as_mut().expect("it is there").slice_mut(bytes));
            self.copies.fetch_sub(1, Release);
            copied
        });
        copied.map_err(raise)
    }

    /// Gives it to another library once its commands are over, until the result is called.
    pub fn lend(self: &Arc<Self>, py: Python<'_>) -> PyResult<impl FnOnce(Uses) + Send + use<>> {
        self.wait(py, || Ok(self.copies.load(Acquire) == 0 && self.uses_are_over()))?;
        let mut slot = lock(&self.buffer);
        // Borrowing the elements tells the bus that the host may write them.
        let (buffer, ready) = match slot.take().expect("it is there").into_pinned() {
            Ok(mut pinned) => {
                let ready = pinned.as_mut_slice().map(drop);
                (pinned.into(), ready)
            }
            Err(on_device) => {
                let ready = on_device.wait();
                (on_device, ready)
            }
        };
        *slot = Some(buffer);
        drop(slot);
        ready.map_err(raise)?;
        self.arrays.fetch_add(1, Relaxed);
        let storage = Arc::clone(self);
        Ok(move |uses| {
            let mut all = lock(&storage.uses);
            all.append(uses);
            storage.has_uses.store(true, Release);
            storage.arrays.fetch_sub(1, Release);
        })
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if !self.uses_are_over() {
            let uses = std::mem::take(&mut *lock(&self.uses));
            lock(&DROPPED).extend(lock(&self.buffer).take().map(|buffer| (buffer, uses)));
        }
    }
}
