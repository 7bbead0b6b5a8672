//! An open queue: its thread, the tensors that it keeps alive, and its closing.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use sentinel_host::{Buffer, Completion, Error, Memory, Monitor, Result, Ticket};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::error::{BorrowError, EXITING, closed, raise};
use crate::import::Borrowed;
use crate::lock;
use crate::storage::tracker_of;
use crate::table::AnyQueue;
use crate::wait;

/// Every queue, oldest first. It is locked only with the GIL.
static QUEUES: Mutex<Vec<Weak<QueueState>>> = Mutex::new(Vec::new());

/// A number above 0 that is given once.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// What the queues of a bus have in common.
pub struct BusInfo {
    pub monitor: Monitor,
    pub gpu: Option<u32>,
    pub timeout: Duration,
}

/// The tensors of one `with`.
pub struct Held {
    pub borrow: u64,
    pub tensors: Vec<Borrowed>,
    /// The last command that can use them, once the `with` has ended.
    pub until: Option<Completion>,
}

pub struct Open {
    pub queue: Box<dyn AnyQueue>,
    pub held: Vec<Held>,
    /// The threads that are waiting to close it. It takes no more commands meanwhile.
    closers: usize,
    /// Stands for borrowed memory, which then needs no fence against the host's writes.
    _token: Buffer<u8>,
}

pub struct QueueState {
    pub id: u64,
    pub bus: Arc<BusInfo>,
    /// Whether it is the bus's own.
    pub is_first: bool,
    /// The tracker of [`Open::_token`].
    pub token: usize,
    /// The thread that sends its commands, or 0 before the first.
    owner: AtomicU64,
    /// No Python code runs while this is locked. It is unlocked by a plain store, since an atomic
    /// exchange would wait for the command's store to the device.
    open: SpinMutex<Option<Open>>,
    /// Its last command, once it is closed.
    last: OnceLock<Completion>,
}

/// A share of a queue that is counted by Python, with no atomics.
#[pyclass(frozen)]
pub struct SharedQueue(pub Arc<QueueState>);

/// A queue that is locked and not closed.
pub struct Locked<'a>(SpinMutexGuard<'a, Option<Open>>);

impl Locked<'_> {
    #[inline]
    pub fn get(&mut self) -> &mut Open {
        self.0.as_mut().expect("checked when it was locked")
    }
}

impl QueueState {
    pub fn new(queue: Box<dyn AnyQueue>, bus: Arc<BusInfo>, is_first: bool) -> PyResult<Arc<Self>> {
        let token = queue.zeroed(Memory::Pinned, 0).map_err(raise)?;
        let state = Arc::new(Self {
            id: unique(),
            bus,
            is_first,
            token: tracker_of(&token),
            owner: 0.into(),
            last: OnceLock::new(),
            open: SpinMutex::new(Some(Open { queue, held: Vec::new(), closers: 0, _token: token })),
        });
        let mut queues = lock(&QUEUES);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&state));
        Ok(state)
    }

    /// Fails unless this is the queue's thread, which it becomes if there is none.
    #[inline]
    pub fn claim(&self) -> PyResult<()> {
        thread_local!(static THREAD: Cell<u64> = const { Cell::new(0) });
        if THREAD.get() == 0 {
            THREAD.set(unique());
        }
        match self.owner.load(Relaxed) {
            0 => self.owner.store(THREAD.get(), Relaxed),
            owner if owner == THREAD.get() => {}
            _ => {
                return Err(BorrowError::new_err(
                    "the queue belongs to another thread: give each thread its own `bus.queue()`",
                ));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn lock(&self, py: Python<'_>) -> PyResult<Locked<'_>> {
        let open = self.lock_slot(py)?;
        let is_open = open.as_ref().is_some_and(|open| open.closers == 0);
        if is_open { Ok(Locked(open)) } else { Err(closed("bus or queue")) }
    }

    /// As [`lock`](Self::lock), but also while it is being closed.
    pub fn lock_to_end(&self, py: Python<'_>) -> Option<Locked<'_>> {
        self.lock_slot(py).ok().filter(|open| open.is_some()).map(Locked)
    }

    #[inline]
    fn lock_slot(&self, py: Python<'_>) -> PyResult<SpinMutexGuard<'_, Option<Open>>> {
        loop {
            if let Some(open) = self.open.try_lock() {
                return Ok(open);
            }
            self.check_process()?;
            // Its holder is in `detached`, and needs no GIL to finish.
            py.detach(|| std::thread::sleep(wait::NAP));
        }
    }

    /// Fails in a forked child, where the holder of a lock is gone.
    pub fn check_process(&self) -> PyResult<()> {
        match self.bus.monitor.check() {
            Err(Error::Forked) => Err(raise(Error::Forked)),
            _ => Ok(()),
        }
    }

    /// Does something slow with the queue, without the GIL.
    pub fn detached<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut dyn AnyQueue) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.check_process()?;
        let open = self.lock(py)?;
        py.detach(|| work(&mut *{ open }.get().queue)).map_err(raise)
    }

    /// What to wait on for a command. Once the queue is closed, that is its last.
    pub fn completion(&self, py: Python<'_>, ticket: Ticket) -> PyResult<Completion> {
        Ok(match &*self.lock_slot(py)? {
            Some(open) => open.queue.completion(ticket),
            None => self.last.get().expect("it was set before the queue was taken").clone(),
        })
    }

    /// Waits for the commands so far. The outer error is a signal's, or says that it is closed.
    pub fn finish(&self, py: Python<'_>, timeout: Duration) -> PyResult<Result<()>> {
        let last = self.lock(py)?.get().queue.last();
        wait::in_slices(py, timeout, |slice| last.wait(slice))
    }

    /// Lets go of the tensors whose `with` and commands are over.
    pub fn release(&self, py: Python<'_>) {
        let is_over = |held: &mut Held| held.until.as_ref().is_some_and(Completion::is_done);
        let released =
            self.lock(py).map(|mut open| Vec::from_iter(open.get().held.extract_if(.., is_over)));
        drop(released);
    }

    /// Closes the queue, unless a signal comes while it waits for its commands.
    pub fn close(&self, py: Python<'_>) -> PyResult<Result<()>> {
        if self.check_process().is_err() {
            return Ok(Ok(()));
        }
        let Some(last) = self.lock_to_end(py).map(|mut open| {
            open.get().closers += 1;
            open.get().queue.last()
        }) else {
            return Ok(Ok(()));
        };
        let outcome = wait::in_slices(py, self.bus.timeout, |slice| last.wait(slice));
        let closed = self.lock_slot(py)?.take_if(|open| {
            open.closers -= 1;
            outcome.is_ok() && self.last.set(open.queue.last()).is_ok()
        });
        if let Some(Open { queue, held, .. }) = closed {
            py.detach(|| queue.abandon());
            if !last.is_done() {
                // A handler that never ends may go on using them.
                mem::forget(held);
            }
        }
        outcome
    }

    /// The open queues of its bus, the bus's own last.
    pub fn siblings(&self) -> Vec<Arc<Self>> {
        Vec::from_iter(
            newest_first().into_iter().filter(|queue| Arc::ptr_eq(&queue.bus, &self.bus)),
        )
    }
}

impl Drop for QueueState {
    fn drop(&mut self) {
        Python::try_attach(|py| {
            if let Err(signal) = self.close(py) {
                signal.write_unraisable(py, None);
            }
        });
        // What could not be closed, as in a forked child, may still be in use.
        mem::forget(self.open.get_mut().take());
    }
}

fn newest_first() -> Vec<Arc<QueueState>> {
    Vec::from_iter(lock(&QUEUES).iter().rev().filter_map(Weak::upgrade))
}

/// Closes every bus at exit, while CUDA and the tensors' libraries still work.
#[pyfunction]
pub fn close_all(py: Python<'_>) -> PyResult<()> {
    EXITING.store(true, Relaxed);
    newest_first().iter().try_for_each(|queue| queue.close(py).map(drop))
}
