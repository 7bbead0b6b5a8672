//! The threads that call UCX.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use sentinel_host::Backend;

use super::Error;
use crate::error::During;
use crate::pin_thread;

/// Starts a thread and waits until it has run `prepare`, which gives a value for the caller and
/// the thread's work.
///
/// The thread is pinned to `core`, and has the context of `gpu` current: UCX picks the network card
/// that is nearest to the current GPU, and without one it switches context for each transfer.
pub(super) fn spawn<T: Send + 'static, Work: FnOnce()>(
    name: &str,
    core: Option<usize>,
    gpu: Option<u32>,
    prepare: impl FnOnce() -> Result<(T, Work), Error> + Send + 'static,
) -> Result<(T, JoinHandle<()>), Error> {
    let (report, prepared) = mpsc::channel();
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        let start = || {
            core.map(pin_thread).transpose()?;
            gpu.map(make_current).transpose()?;
            prepare()
        };
        match start() {
            Ok((value, work)) => {
                drop(report.send(Ok(value)));
                work();
            }
            Err(error) => drop(report.send(Err(error))),
        }
    });
    let thread = thread.during("start a thread")?;
    let value = prepared.recv().expect("the thread panicked before it began");
    value.map(|value| (value, thread))
}

fn make_current(gpu: u32) -> Result<(), Error> {
    Ok(Backend::Cuda.select(gpu).map_err(std::io::Error::other).during(format!("use GPU {gpu}"))?)
}

/// Waits for a thread, and passes its panic on.
pub(super) fn join(thread: JoinHandle<()>) {
    if let Err(panic) = thread.join()
        && !thread::panicking()
    {
        std::panic::resume_unwind(panic);
    }
}
