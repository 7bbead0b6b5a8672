//! `Borrow`: the `with` in which commands may use other libraries' tensors.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sentinel_host::Completion;

use crate::error::{BorrowError, about, raise};
use crate::handle::{Handle, Owner};
use crate::import::Borrowed;
use crate::lock;
use crate::state::{Held, QueueState, unique};
use crate::{libraries, wait};

/// The context manager of `Queue.borrow`.
#[pyclass(frozen)]
pub struct Borrow {
    id: u64,
    queue: Arc<QueueState>,
    /// Until it is entered.
    objects: Mutex<Option<Py<PyTuple>>>,
}

impl Borrow {
    pub fn new(queue: Arc<QueueState>, objects: Py<PyTuple>) -> Self {
        Self { id: unique(), queue, objects: Mutex::new(Some(objects)) }
    }

    /// Refuses later commands on the tensors. Gives the last command that can use them, and those
    /// of PyTorch's that are written.
    fn end(&self, py: Python<'_>) -> Option<(Completion, Vec<Py<PyAny>>)> {
        let mut open = self.queue.lock_to_end(py)?;
        let open = open.get();
        let held = open.held.iter_mut().find(|held| held.borrow == self.id)?;
        held.tensors.iter().for_each(|tensor| tensor.loan.end());
        let written = held.tensors.iter().filter_map(|tensor| tensor.written_torch(py)).collect();
        Some((held.until.get_or_insert_with(|| open.queue.last()).clone(), written))
    }
}

#[pymethods]
impl Borrow {
    fn __enter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let queue = &self.queue;
        queue.claim()?;
        queue.check_process()?;
        let objects = lock(&self.objects)
            .take()
            .ok_or_else(|| BorrowError::new_err("a borrow is entered once: call `borrow` again"))?;
        let (mut tensors, mut handles) = (Vec::new(), Vec::new());
        for (index, object) in objects.bind(py).iter().enumerate() {
            let mut tensor = Borrowed::new(&object, queue.id, queue.bus.gpu).map_err(|error| {
                about(py, &format!("cannot borrow argument {}", index + 1), error)
            })?;
            let (owner, shape) =
                (Owner::Loan(Arc::clone(&tensor.loan)), std::mem::take(&mut tensor.shape));
            handles.push(Handle::whole(owner, tensor.dtype, shape));
            tensors.push(tensor);
        }
        let handles = PyTuple::new(py, handles)?;
        let mut streams = Vec::from_iter(tensors.iter().filter_map(|tensor| tensor.stream));
        streams.dedup();
        let mut open = queue.lock(py)?;
        let ordered =
            streams.into_iter().try_for_each(|stream| open.get().queue.after_stream(stream));
        if let Err(error) = ordered {
            drop(open);
            return Err(raise(error));
        }
        open.get().held.push(Held { borrow: self.id, tensors, until: None });
        Ok(handles)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python<'_>, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let Some((last, written)) = self.end(py) else { return Ok(()) };
        let noted = libraries::note_writes(py, written);
        // If this is cut short, the queue keeps the tensors until a later release.
        let outcome = wait::in_slices(py, self.queue.bus.timeout, |slice| last.wait(slice))?;
        self.queue.release(py);
        outcome.or_else(|error| crate::error::unless_raising(exception, error)).and(noted)
    }
}

impl Drop for Borrow {
    fn drop(&mut self) {
        // One that was entered and never left.
        Python::try_attach(|py| drop(self.end(py)));
    }
}
