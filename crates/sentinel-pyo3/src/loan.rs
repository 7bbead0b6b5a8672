//! Which queue may read or write which of other libraries' memory.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::error::BorrowError;
use crate::lock;

/// The loans whose commands may be unfinished. It is locked only with the GIL, so never at a fork.
static LOANS: Mutex<Vec<Arc<Loan>>> = Mutex::new(Vec::new());

/// One queue's right to a tensor's memory.
pub struct Loan {
    queue: u64,
    pub bytes: Range<u64>,
    /// Why commands may not write it, if they may not.
    pub read_only: Option<&'static str>,
    /// Whether it is in managed memory, which the host too can write in place.
    pub is_managed: bool,
    has_ended: AtomicBool,
    is_written: AtomicBool,
}

impl Loan {
    /// Fails if another queue is writing any of the bytes.
    pub fn open(
        py: Python<'_>,
        queue: u64,
        bytes: Range<u64>,
        read_only: Option<&'static str>,
        is_managed: bool,
    ) -> PyResult<Arc<Self>> {
        let (has_ended, is_written) = Default::default();
        let loan = Arc::new(Self { queue, bytes, read_only, is_managed, has_ended, is_written });
        if loan.conflicts(py, false)? {
            return Err(BorrowError::new_err("another queue is writing it: end that `with` first"));
        }
        lock(&LOANS).push(Arc::clone(&loan));
        Ok(loan)
    }

    /// Leaves the bytes to other queues. Its commands must have finished.
    pub fn close(self: &Arc<Self>) {
        self.end();
        lock(&LOANS).retain(|loan| !Arc::ptr_eq(loan, self));
    }

    pub fn is_written(&self) -> bool {
        self.is_written.load(Relaxed)
    }

    /// Refuses later commands.
    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    /// Fails once its `with` has ended.
    #[inline]
    pub fn check(&self) -> PyResult<()> {
        if self.has_ended.load(Relaxed) {
            return Err(BorrowError::new_err("its `with` has ended: borrow the tensor again"));
        }
        Ok(())
    }

    /// Fails unless a command of this queue may use the memory so, for as long as the `with` lasts.
    #[inline]
    pub fn admit(&self, py: Python<'_>, queue: u64, writes: bool) -> PyResult<()> {
        self.check()?;
        if self.queue != queue {
            return Err(BorrowError::new_err("another queue borrowed it: use it with that one"));
        }
        if writes && !self.is_written() { self.start_writing(py) } else { Ok(()) }
    }

    fn start_writing(&self, py: Python<'_>) -> PyResult<()> {
        if let Some(reason) = self.read_only {
            return Err(BorrowError::new_err(format!("it would be written, but {reason}")));
        }
        if self.conflicts(py, true)? {
            return Err(BorrowError::new_err(
                "it would be written, but another queue has borrowed it too: end that `with` first",
            ));
        }
        self.is_written.store(true, Relaxed);
        Ok(())
    }

    /// Whether another queue, of any module, has a loan that forbids such a use of this one.
    fn conflicts(&self, py: Python<'_>, writes: bool) -> PyResult<bool> {
        let Range { start, end } = self.bytes;
        let Modules { all, own } = MODULES.get().expect("the module has joined them");
        for other in all.bind(py).iter().filter(|other| !other.is(own)) {
            if other.call1((start, end, writes))?.is_truthy()? {
                return Ok(true);
            }
        }
        Ok(is_lent(start, end, writes, self.queue))
    }
}

/// Whether a loan forbids such a use of these bytes by any queue but its own.
#[pyfunction(signature = (start, end, writes, queue=0))]
fn is_lent(start: u64, end: u64, writes: bool, queue: u64) -> bool {
    lock(&LOANS).iter().any(|loan| {
        loan.queue != queue && overlap(&loan.bytes, &(start..end)) && (writes || loan.is_written())
    })
}

/// Each library that has this crate has its own loans, so they share their [`is_lent`] through `sys`.
struct Modules {
    all: Py<PyList>,
    own: Py<PyAny>,
}

static MODULES: OnceLock<Modules> = OnceLock::new();

pub fn join_other_modules(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let (py, own) = (module.py(), wrap_pyfunction!(is_lent, module)?.into_any());
    let names = py.import("sys")?.dict();
    let all = names.call_method1("setdefault", ("_sentinel_is_lent", PyList::empty(py)))?;
    let all = all.cast_into::<PyList>()?;
    if MODULES.set(Modules { all: all.clone().unbind(), own: own.clone().unbind() }).is_ok() {
        all.append(own)?;
    }
    Ok(())
}

#[inline]
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
