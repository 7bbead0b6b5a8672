//! `Queue`: all that it has besides the handlers.

use std::sync::Arc;

use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::{PyBaseException, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sentinel_host::{Buffer, Error, Memory, Result};
use sentinel_kernel::MAX_LEN;
use sentinel_pyi::Dtype;

use crate::borrow::Borrow;
use crate::error::{self, raise};
use crate::handle::{Handle, Owner, product};
use crate::pending::Pending;
use crate::plain::{Data, parse_dtype};
use crate::state::{QueueState, SharedQueue};
use crate::storage::Storage;
use crate::wait;

/// Commands that take effect in order. It belongs to the first thread that sends it one.
#[pyclass(frozen, subclass)]
pub struct Queue(pub Arc<QueueState>, pub Py<SharedQueue>);

pub fn parse_memory(name: &str) -> PyResult<Memory> {
    name.parse().map_err(PyValueError::new_err)
}

fn check_size(bytes: usize) -> PyResult<()> {
    if bytes > MAX_LEN {
        return Err(PyValueError::new_err(format!(
            "a buffer has at most {MAX_LEN} bytes, not {bytes}: use several, or `borrow` a tensor"
        )));
    }
    Ok(())
}

impl Queue {
    pub fn new(py: Python<'_>, state: Arc<QueueState>) -> PyResult<Self> {
        Ok(Self(Arc::clone(&state), Py::new(py, SharedQueue(state))?))
    }

    fn wrap(
        &self,
        py: Python<'_>,
        buffer: Buffer<u8>,
        dtype: Dtype,
        shape: Vec<usize>,
    ) -> PyResult<Py<PyAny>> {
        let bus = &self.0.bus;
        let storage = Storage::new(buffer, bus.gpu, bus.monitor.clone(), bus.timeout);
        Handle::whole(Owner::Buffer(Arc::new(storage)), dtype, shape).into_object(py)
    }

    /// Closes it or, if it is a bus's first, all of them. Gives the first failure.
    fn close_all(&self, py: Python<'_>) -> PyResult<Result<()>> {
        let mut queues = self.0.siblings();
        queues.retain(|queue| self.0.is_first || Arc::ptr_eq(queue, &self.0));
        queues.iter().try_fold(Ok(()), |outcome, queue| Ok(outcome.and(queue.close(py)?)))
    }
}

#[pymethods]
impl Queue {
    #[getter]
    fn backend(&self) -> String {
        self.0.bus.monitor.device().backend.to_string()
    }

    #[getter]
    fn device_name(&self) -> &str {
        &self.0.bus.monitor.device().name
    }

    /// A buffer of zeros, by default of float32.
    #[pyo3(signature = (shape, dtype=None, *, memory="device"))]
    fn zeros(
        &self,
        shape: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        memory: &str,
    ) -> PyResult<Py<PyAny>> {
        let (py, memory) = (shape.py(), parse_memory(memory)?);
        let dtype = dtype.map_or(Ok(Dtype::FLOAT32), parse_dtype)?;
        let sides: Vec<isize> =
            shape.extract().or_else(|_| shape.extract().map(|side| vec![side]))?;
        let shape = Vec::from_iter(sides.iter().map(|&side| side as usize));
        let len = product(shape.iter().copied()).ok_or_else(|| {
            PyValueError::new_err(format!("a buffer cannot have shape {sides:?}"))
        })?;
        check_size(len * dtype.bytes)?;
        let buffer = self.0.detached(py, |queue| queue.zeroed(memory, len * dtype.bytes))?;
        self.wrap(py, buffer, dtype, shape)
    }

    /// A buffer with a copy of `data`.
    #[pyo3(signature = (data, dtype=None, *, memory="device"))]
    fn upload(
        &self,
        data: &Bound<'_, PyAny>,
        dtype: Option<&Bound<'_, PyAny>>,
        memory: &str,
    ) -> PyResult<Py<PyAny>> {
        let (py, memory) = (data.py(), parse_memory(memory)?);
        let as_array = py.import("numpy")?.getattr("asarray")?;
        let (data, dtype) = match dtype {
            Some(dtype) => (data.clone(), parse_dtype(dtype)?),
            None => {
                let array = as_array.call1((data,))?;
                let dtype = parse_dtype(&array.getattr("dtype")?)?;
                (array, dtype)
            }
        };
        let array = as_array.call1((data, dtype.in_numpy().name))?.cast_into::<PyUntypedArray>()?;
        let data = Data::of(Some(dtype), 1, &array)?;
        let bytes = data.bytes();
        check_size(bytes.len())?;
        let buffer = self.0.detached(py, |queue| queue.upload(memory, bytes))?;
        self.wrap(py, buffer, dtype, array.shape().to_vec())
    }

    /// Handles on other libraries' tensors, for the length of a `with`.
    #[pyo3(signature = (*tensors))]
    fn borrow(&self, tensors: Py<PyTuple>) -> Borrow {
        Borrow::new(Arc::clone(&self.0), tensors)
    }

    /// Has later commands wait, on the GPU, for a command of another queue.
    fn after(&self, py: Python<'_>, command: &Pending) -> PyResult<()> {
        self.0.claim()?;
        self.0.detached(py, |queue| queue.after(command.ticket))
    }

    /// Waits for every command so far. Raises if one has failed.
    #[pyo3(signature = (timeout=None))]
    fn finish(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let outcome = self.0.finish(py, wait::seconds(timeout, self.0.bus.timeout)?)?;
        self.0.release(py);
        outcome.map_err(raise)
    }

    /// Waits for every command so far, clears the failures, and returns the first.
    #[pyo3(signature = (timeout=None))]
    fn acknowledge(
        &self,
        py: Python<'_>,
        timeout: Option<f64>,
    ) -> PyResult<Option<Py<PyBaseException>>> {
        self.0.claim()?;
        let timeout = wait::seconds(timeout, self.0.bus.timeout)?;
        match self.0.finish(py, timeout)? {
            Ok(()) | Err(Error::Failed(_)) => {}
            Err(error) => return Err(raise(error)),
        }
        let failure = self.0.detached(py, |queue| queue.acknowledge(timeout))?;
        Ok(failure.map(|failure| error::failed(&failure).into_value(py)))
    }

    /// Finishes, and closes the queue, or a bus with all its queues.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.close_all(py)?.map_err(raise)
    }

    fn __enter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close_all(exception.py())?.or_else(|error| error::unless_raising(exception, error))
    }
}
