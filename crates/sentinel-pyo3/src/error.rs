//! The module's exceptions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::create_exception;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PySystemExit, PyTimeoutError, PyValueError};
use pyo3::prelude::*;
use sentinel_host::Failure;

create_exception!(sentinel, Error, PyRuntimeError, "Something that Sentinel cannot do.");
create_exception!(sentinel, CommandError, Error, "A command failed.");
create_exception!(sentinel, BorrowError, Error, "A use that Rust's borrow checker would refuse.");
create_exception!(sentinel, ClosedError, Error, "It is closed, or belongs to a parent process.");

/// Set once the interpreter has begun to exit.
pub(crate) static EXITING: AtomicBool = AtomicBool::new(false);

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("Error", py.get_type::<Error>())?;
    module.add("CommandError", py.get_type::<CommandError>())?;
    module.add("BorrowError", py.get_type::<BorrowError>())?;
    module.add("ClosedError", py.get_type::<ClosedError>())
}

/// The exception for an error of the bus.
#[cold]
pub fn raise(error: sentinel_host::Error) -> PyErr {
    use sentinel_host::Error::*;
    let message = error.to_string();
    match error {
        Failed(failure) => failed(&failure),
        Timeout(_) => PyTimeoutError::new_err(message),
        Invalid(_) | NoSuchDevice { .. } => PyValueError::new_err(message),
        OutOfMemory { .. } => PyMemoryError::new_err(message),
        NotOurs(_) => BorrowError::new_err(message),
        Closed | Forked => ClosedError::new_err(message),
        _ => Error::new_err(message),
    }
}

pub(crate) fn failed(failure: &Failure) -> PyErr {
    let error = CommandError::new_err(format!("{failure}; call `acknowledge()` to go on"));
    Python::attach(|py| {
        let value = error.value(py);
        value.setattr("handler", failure.handler).and_then(|()| value.setattr("code", failure.code))
    })
    .map_or_else(|unset| unset, |()| error)
}

/// The exception for a use of something closed. At exit, it ends a daemon thread in silence.
#[cold]
pub fn closed(what: &str) -> PyErr {
    if EXITING.load(Relaxed) {
        return PySystemExit::new_err(());
    }
    ClosedError::new_err(format!("the {what} is closed: open another"))
}

/// The same kind of exception, with the place that it is about before its message.
#[cold]
pub(crate) fn about(py: Python<'_>, place: &str, error: PyErr) -> PyErr {
    PyErr::from_type(error.get_type(py), format!("{place}: {}", error.value(py)))
}

/// For `__exit__`: a command's failure does not replace the exception that is on its way.
pub(crate) fn unless_raising(
    exception: &Bound<'_, pyo3::types::PyTuple>,
    error: sentinel_host::Error,
) -> PyResult<()> {
    let is_raising = exception.iter().any(|part| !part.is_none());
    match error {
        sentinel_host::Error::Failed(_) if is_raising => Ok(()),
        error => Err(raise(error)),
    }
}
