//! `Pipeline` and `Receiver`: iterators of images.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use sentinel_cli::embedded::{Delivery, EmbeddedPipeline, EmbeddedReceiver, Images, UCX_DEFAULTS};
use sentinel_host::Error::Forked;
use sentinel_pyo3::error::{BorrowError, raise};
use sentinel_pyo3::lock;
use serde_json::Value;

use crate::image::Image;
use crate::keywords::{self, failure, refusal};
use crate::pump::Pump;
use crate::returns::{Returns, Slot};

/// The time between two looks at the signals.
const SLICE: Duration = Duration::from_millis(25);
/// How long the caller may hold every slot while it waits, if it is the only thread and if not.
const PATIENCE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];

/// Every stream. It is locked only with the GIL.
static STREAMS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

enum State {
    Open(Box<dyn Images + Send>),
    /// With its last counters.
    Closed(Value),
}

impl State {
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>> {
        match self {
            Self::Open(images) => images.poll(timeout),
            Self::Closed(_) => Ok(Poll::Ready(None)),
        }
    }

    fn stats(&mut self) -> Value {
        match self {
            Self::Open(images) => images.stats(),
            Self::Closed(stats) => stats.clone(),
        }
    }
}

struct Shared {
    /// Waited for only without the GIL.
    state: Mutex<State>,
    returns: Arc<Returns>,
}

impl Shared {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> T + Send,
    ) -> PyResult<T> {
        if self.returns.is_forked() {
            return Err(raise(Forked));
        }
        Ok(py.detach(|| work(&mut lock(&self.state))))
    }

    /// Does nothing in a forked child.
    fn close(&self, py: Python<'_>) {
        let _ = self.with(py, |state| *state = State::Closed(state.stats()));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        Python::try_attach(|py| self.close(py));
        // What could not be closed has threads that this process lacks.
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let open @ State::Open(_) = mem::replace(state, State::Closed(Value::Null)) {
            mem::forget(open);
        }
    }
}

/// Closes every stream at exit, while CUDA still works.
#[pyfunction]
pub fn close_all(py: Python<'_>) {
    let streams = Vec::from_iter(lock(&STREAMS).iter().filter_map(Weak::upgrade));
    streams.iter().for_each(|stream| stream.close(py));
}

/// Images in order. It closes at their end, and at the end of a `with`.
#[pyclass(frozen, subclass)]
pub struct ImageStream(Arc<Shared>);

impl ImageStream {
    fn open<I: Images + Send + 'static>(
        py: Python<'_>,
        open: impl FnOnce() -> Result<I> + Send,
    ) -> PyResult<PyClassInitializer<Self>> {
        let images = py.detach(open).map_err(refusal)?;
        let returns = Returns::new(images.monitor())?;
        let shared = Arc::new(Shared { state: Mutex::new(State::Open(Box::new(images))), returns });
        let mut streams = lock(&STREAMS);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&shared));
        Ok(Self(shared).into())
    }

    fn wait(&self, py: Python<'_>) -> PyResult<Result<Option<Delivery>>> {
        let mut starved_since = None;
        loop {
            match self.0.with(py, |state| state.poll(SLICE))? {
                Ok(Poll::Ready(next)) => return Ok(Ok(next)),
                Err(error) => return Ok(Err(error)),
                Ok(Poll::Pending) => py.check_signals()?,
            }
            match (self.starved_by(py)?, starved_since) {
                (None, _) => starved_since = None,
                (Some(held), Some(since)) => Self::check_patience(py, since, held)?,
                (Some(_), None) => {
                    // A cycle may be all that holds some.
                    py.import("gc")?.call_method0("collect")?;
                    starved_since = Some(Instant::now());
                }
            }
        }
    }

    /// The images that the caller holds, if no more can come until it drops one.
    fn starved_by(&self, py: Python<'_>) -> PyResult<Option<usize>> {
        let Some(held) = self.0.returns.held() else { return Ok(None) };
        self.0.with(py, |state| match state {
            State::Open(images) => images.is_starved(held).then_some(held),
            State::Closed(_) => None,
        })
    }

    fn check_patience(py: Python<'_>, since: Instant, held: usize) -> PyResult<()> {
        let threads: usize = py.import("threading")?.call_method0("active_count")?.extract()?;
        if since.elapsed() < PATIENCE[usize::from(threads > 1)] {
            return Ok(());
        }
        Err(BorrowError::new_err(format!(
            "{held} images, or arrays on them, hold every spare slot: drop some, keep copies \
             instead, or raise `slots`"
        )))
    }
}

#[pymethods]
impl ImageStream {
    fn __iter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Image>> {
        py.check_signals()?;
        // An image that is waiting costs no turn at the GIL.
        let ready = self.0.state.try_lock().ok().filter(|_| !self.0.returns.is_forked());
        let next = match ready.map(|mut state| state.poll(Duration::ZERO)) {
            Some(Ok(Poll::Ready(next))) => Ok(next),
            Some(Err(error)) => Err(error),
            _ => self.wait(py)?,
        };
        if !matches!(next, Ok(Some(_))) {
            self.0.close(py);
        }
        Ok(next.map_err(failure)?.map(|delivery| Image::new(Slot::new(delivery, &self.0.returns))))
    }

    /// The counters, under the names that the command's `--json` has.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = self.0.with(py, State::stats)?.to_string();
        py.import("json")?.call_method1("loads", (stats,))
    }

    /// Takes no more input. The images that are on their way still come, and then the end.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        let stop = |state: &mut State| {
            if let State::Open(images) = state { images.stop() } else { Ok(()) }
        };
        self.0.with(py, stop)?.map_err(failure)
    }

    /// Ends it now. The images that it has given stay valid.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }

    fn __enter__(slf: Bound<'_, Self>) -> Bound<'_, Self> {
        slf
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) {
        self.0.close(exception.py());
    }
}

/// Assembles packets into images on the GPU. The keywords are the flags of `sentinel pipeline`.
#[pyclass(frozen, extends = ImageStream)]
pub struct Pipeline;

#[pymethods]
impl Pipeline {
    #[new]
    #[pyo3(signature = (**settings))]
    fn new(
        py: Python<'_>,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let flags = keywords::flags(&EmbeddedPipeline::settings(), settings)?;
        Ok(ImageStream::open(py, || Pump::open(flags))?.add_subclass(Self))
    }

    /// Each keyword, and what it does.
    #[staticmethod]
    fn settings() -> BTreeMap<String, String> {
        keywords::describe(&EmbeddedPipeline::settings())
    }
}

/// Takes images over UCX. The keywords are the flags of `sentinel receive`.
#[pyclass(frozen, extends = ImageStream)]
pub struct Receiver;

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (**settings))]
    fn new(
        py: Python<'_>,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<PyClassInitializer<Self>> {
        let flags = keywords::flags(&EmbeddedReceiver::settings(), settings)?;
        let environment = py.import("os")?.getattr("environ")?;
        for default in UCX_DEFAULTS {
            environment.call_method1("setdefault", default)?;
        }
        Ok(ImageStream::open(py, || EmbeddedReceiver::open(&flags))?.add_subclass(Self))
    }

    /// Each keyword, and what it does.
    #[staticmethod]
    fn settings() -> BTreeMap<String, String> {
        keywords::describe(&EmbeddedReceiver::settings())
    }
}
