//! `Bus`: opening one, and what its first queue has that the others lack.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use sentinel_host::{Config, Residency};

use crate::error::{about, raise};
use crate::plain::Data;
use crate::queue::{Queue, parse_memory};
use crate::state::{BusInfo, QueueState};
use crate::{table, wait};

/// A resident kernel that runs this module's handlers, and its first queue.
#[pyclass(frozen, extends = Queue)]
pub struct Bus;

fn state_bytes(py: Python<'_>, state: Option<&Bound<'_, PyAny>>) -> PyResult<Vec<u8>> {
    let element = &table::chosen().state;
    match (state, element.plain.bytes) {
        (None, 0) => Ok(Vec::new()),
        (None, _) => Err(PyTypeError::new_err(format!("the table needs `state=`, a {element}"))),
        (Some(_), 0) => Err(PyTypeError::new_err("the table has no state")),
        (Some(state), _) => {
            let data = Data::one(element, state).map_err(|error| about(py, "`state`", error))?;
            Ok(data.bytes().to_vec())
        }
    }
}

#[pymethods]
impl Bus {
    #[new]
    #[pyo3(signature = (
        *, backend="auto", device=0, blocks=None, lanes=None, capacity=None, scratch_bytes=None,
        stack_bytes=None, ring=None, keep_warm=false, timeout=None, state=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        py: Python<'_>,
        backend: &str,
        device: u32,
        blocks: Option<u32>,
        lanes: Option<u32>,
        capacity: Option<usize>,
        scratch_bytes: Option<usize>,
        stack_bytes: Option<usize>,
        ring: Option<&str>,
        keep_warm: bool,
        timeout: Option<f64>,
        state: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        // Only the default device has a fallback.
        let backend = if backend == "auto" && device > 0 { "cuda" } else { backend };
        let (backend, usual) = (py.detach(|| backend.parse()).map_err(raise)?, Config::default());
        let timeout = wait::seconds(timeout, usual.timeout)?;
        let config = Config {
            backend,
            device,
            blocks: blocks.unwrap_or(usual.blocks),
            lanes: lanes.unwrap_or(usual.lanes),
            capacity: capacity.unwrap_or(usual.capacity),
            scratch_bytes: scratch_bytes.unwrap_or(usual.scratch_bytes),
            stack_bytes,
            ring: ring.map(parse_memory).transpose()?,
            residency: if keep_warm { Residency::WARM } else { usual.residency },
            timeout,
            ..usual
        };
        let (state, gpu) = (state_bytes(py, state)?, config.gpu());
        let (queue, monitor) =
            py.detach(|| (table::chosen().open)(config, &state)).map_err(raise)?;
        let info = BusInfo { monitor, gpu, timeout };
        let queue = Queue::new(py, QueueState::new(queue, Arc::new(info), true)?)?;
        Ok(PyClassInitializer::from(queue).add_subclass(Self))
    }

    /// Another queue, for another thread.
    fn queue(slf: &Bound<'_, Self>) -> PyResult<Queue> {
        let first = &slf.as_super().get().0;
        let queue = first.detached(slf.py(), |bus| bus.queue())?;
        Queue::new(slf.py(), QueueState::new(queue, Arc::clone(&first.bus), false)?)
    }

    /// Finishes, and gives later commands another state.
    fn set_state(slf: &Bound<'_, Self>, state: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, first) = (slf.py(), &slf.as_super().get().0);
        let state = state_bytes(py, Some(state))?;
        first.claim()?;
        first.finish(py, first.bus.timeout)?.map_err(raise)?;
        first.detached(py, |bus| bus.set_state(&state))
    }

    /// The commands that are `processed` and `pending`, their `errors`, and `launches`.
    fn stats(slf: &Bound<'_, Self>) -> PyResult<BTreeMap<&'static str, u64>> {
        let first = &slf.as_super().get().0;
        first.check_process()?;
        let stats = first.bus.monitor.stats();
        Ok(BTreeMap::from([
            ("processed", stats.processed),
            ("pending", stats.pending),
            ("errors", stats.errors),
            ("launches", stats.launches),
        ]))
    }
}
