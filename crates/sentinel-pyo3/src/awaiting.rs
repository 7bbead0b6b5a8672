//! Wakes an asyncio loop through a descriptor, so that the bus's thread never needs the GIL.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::{io, mem};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use rustix::event::{EventfdFlags, eventfd};
use sentinel_host::Completion;

use crate::lock;

/// What `pending.__await__()` gives.
pub fn start<'py>(pending: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static RESULT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = pending.py();
    let result = RESULT.get_or_try_init(py, || {
        let source = CString::new(include_str!("awaiting.py"))?;
        // Each library that has this crate needs its own copy.
        let name = CString::new(format!("_sentinel_awaiting_{:p}", &RESULT))?;
        PyModule::from_code(py, &source, c"awaiting.py", &name)?
            .getattr("result")
            .map(Bound::unbind)
    })?;
    result.bind(py).call1((pending, py.get_type::<Bell>()))?.call_method0("__await__")
}

struct Rung {
    event: OwnedFd,
    keys: Mutex<Vec<u64>>,
}

/// A descriptor that becomes readable when a watched command is over.
#[pyclass(frozen)]
pub struct Bell(Arc<Rung>);

/// Dropping it ends the watch.
#[pyclass(frozen)]
pub struct Watch {
    _completion: Completion,
}

struct Ring(Arc<Rung>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        lock(&self.0.keys).push(self.1);
        // It fails only if the count is full, and so readable.
        let _ = rustix::io::write(&self.0.event, &1u64.to_ne_bytes());
    }
}

impl Bell {
    pub fn watch(&self, mut completion: Completion, key: u64) -> Option<Watch> {
        let waker = Waker::from(Arc::new(Ring(Arc::clone(&self.0), key)));
        let state = Pin::new(&mut completion).poll(&mut Context::from_waker(&waker));
        state.is_pending().then_some(Watch { _completion: completion })
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Rung { event, keys: Mutex::default() })))
    }

    fn fileno(&self) -> i32 {
        self.0.event.as_raw_fd()
    }

    /// The keys that have rung since the last call.
    fn take(&self) -> Vec<u64> {
        // It fails only if nothing has.
        let _ = rustix::io::read(&self.0.event, &mut [0; 8]);
        mem::take(&mut lock(&self.0.keys))
    }
}
