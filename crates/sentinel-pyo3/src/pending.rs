//! `Pending`: a command that has been sent.

use std::time::Duration;

use pyo3::prelude::*;
use sentinel_host::{Error, Result, Ticket};
use sentinel_pyi::Returns;
use spin::mutex::SpinMutex;

use crate::awaiting::{self, Bell, Watch};
use crate::error::raise;
use crate::state::SharedQueue;
use crate::table::Answer;
use crate::{plain, wait};

/// A command that has been sent. Any thread may wait for it, and any task may await it.
#[pyclass(frozen, generic)]
pub struct Pending {
    pub ticket: Ticket,
    /// Not a `Completion`, whose atomic count would wait for the command's store to the device.
    queue: Py<SharedQueue>,
    returns: &'static Returns,
    /// One waiter at a time has it.
    stage: SpinMutex<Stage>,
}

enum Stage {
    Coming(Answer),
    /// The answer has been taken, which leaves its room on the queue to others.
    Taken(Py<PyAny>),
    Failed(Box<PyErr>),
}

impl Pending {
    #[inline(always)]
    pub fn new(
        queue: Py<SharedQueue>,
        (ticket, answer): (Ticket, Answer),
        returns: &'static Returns,
    ) -> Self {
        Self { ticket, queue, returns, stage: SpinMutex::new(Stage::Coming(answer)) }
    }

    /// The outer error is a signal's.
    fn finish(&self, py: Python<'_>, timeout: Duration) -> PyResult<Result<()>> {
        let completion = self.queue.get().0.completion(py, self.ticket)?;
        Ok(match wait::in_slices(py, timeout, |slice| completion.wait(slice))? {
            // A closed queue gives its last command's.
            Err(Error::Failed(failure)) if failure.command > self.ticket.number() => Ok(()),
            outcome => outcome,
        })
    }

    /// Converts an answer that has arrived.
    fn take(&self, py: Python<'_>, answer: Answer) -> PyResult<Py<PyAny>> {
        let taken = match (answer, self.returns) {
            (Answer::Reply(reply), Returns::Reply(element)) => {
                reply.wait(Duration::ZERO).map(|bytes| plain::value_of(py, element, &bytes))
            }
            (Answer::Reply(reply), Returns::Fields(fields)) => {
                reply.wait(Duration::ZERO).map(|bytes| plain::fields_of(py, fields, &bytes))
            }
            (Answer::Elements(response), Returns::Elements(element)) => {
                response.wait(Duration::ZERO).map(|bytes| plain::elements_of(py, element, &bytes))
            }
            _ => unreachable!("the answer and the signature come from one handler"),
        };
        taken.map_err(raise)?
    }
}

#[pymethods]
impl Pending {
    /// Gives the command's result. Raises if it, or one before it, has failed.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        let queue = &self.queue.get().0;
        let timeout = wait::seconds(timeout, queue.bus.timeout)?;
        if let Returns::Nothing = self.returns {
            return self.finish(py, timeout)?.map(|()| py.None()).map_err(raise);
        }
        let mut retry = wait::Retry::new(timeout);
        let mut stage = loop {
            match self.stage.try_lock() {
                Some(stage) => break stage,
                None => queue.check_process().and_then(|()| retry.pause(py))?,
            }
        };
        if let Stage::Coming(answer) = &mut *stage {
            wait::in_slices(py, timeout, |slice| answer.arrive(slice))?.map_err(raise)?;
            *stage = match self.take(py, std::mem::replace(answer, Answer::Nothing)) {
                Ok(value) => Stage::Taken(value),
                Err(error) => Stage::Failed(error.into()),
            };
        }
        match &*stage {
            Stage::Taken(value) => Ok(value.clone_ref(py)),
            Stage::Failed(error) => Err(error.clone_ref(py)),
            Stage::Coming(_) => unreachable!("it has been taken"),
        }
    }

    /// Whether `wait` would return or raise at once.
    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        // A result can arrive a little before its command counts as finished.
        let is_taken = self.stage.try_lock().is_some_and(|stage| matches!(*stage, Stage::Taken(_)));
        Ok(is_taken || !matches!(self.finish(py, Duration::ZERO)?, Err(Error::Timeout(_))))
    }

    fn __await__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        awaiting::start(slf.as_any())
    }

    /// Has `bell` ring with `key` when the command is over, unless it is already.
    fn _watch(&self, py: Python<'_>, bell: &Bell, key: u64) -> PyResult<Option<Watch>> {
        Ok(bell.watch(self.queue.get().0.completion(py, self.ticket)?, key))
    }
}
