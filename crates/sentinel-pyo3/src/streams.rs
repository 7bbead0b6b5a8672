//! Other libraries' work on a GPU, and their CUDA streams, known by their addresses.
#![allow(unsafe_code)]

#[cfg(feature = "cuda")]
pub use gpu::*;
#[cfg(not(feature = "cuda"))]
pub use none::*;
use pyo3::prelude::*;

/// `CU_STREAM_LEGACY`. It also waits for each thread's own default stream.
pub const DEFAULT_STREAM: usize = 1;

/// Where a consumer works on an array.
#[cfg_attr(not(feature = "cuda"), expect(dead_code))]
pub enum Place {
    /// `owner` keeps the stream alive, if its library does not.
    Stream { gpu: u32, address: usize, owner: Option<Py<PyAny>> },
    /// Any stream of a GPU.
    Device(u32),
}

#[cfg(feature = "cuda")]
mod gpu {
    use std::thread::{self, JoinHandle};

    use sentinel_host::{Backend, CudaEvent, CudaStream, Error, Queue, Result, Table};

    use super::Place;

    fn stream<'a>(address: usize) -> CudaStream<'a> {
        // SAFETY: DLPack gave it as a live stream. PyTorch destroys none, a `Place` keeps CuPy's,
        // and the manual asks the same for any other library's.
        unsafe { CudaStream::from_raw(address as *mut _) }
    }

    /// Has the queue's later commands wait for the work that the stream has now.
    pub fn follow<T: Table>(queue: &mut Queue<T>, address: usize) -> Result<()> {
        if !queue.is_stream_idle(stream(address))? {
            queue.after_stream(stream(address))?;
        }
        Ok(())
    }

    /// The work that a place had when this was made. A device that has failed runs nothing more.
    pub enum Work {
        Before(CudaEvent),
        /// A stream that is being captured, where no event can be recorded yet.
        Captured {
            gpu: u32,
            address: usize,
        },
        /// Until this thread has synchronized the device.
        Synchronizing(JoinHandle<()>),
        Over,
    }

    impl Work {
        pub fn of(place: Place) -> Self {
            match place {
                Place::Stream { gpu, address, owner } => {
                    let work = Self::on_stream(gpu, address);
                    if let Self::Captured { .. } = work {
                        // Dropping it later would run Python code under a lock.
                        std::mem::forget(owner);
                    }
                    work
                }
                Place::Device(gpu) => {
                    let synchronize = move || drop(Backend::Cuda.synchronize(gpu));
                    thread::Builder::new()
                        .spawn(synchronize)
                        .map(Self::Synchronizing)
                        .unwrap_or_else(|_| {
                            synchronize();
                            Self::Over
                        })
                }
            }
        }

        fn on_stream(gpu: u32, address: usize) -> Self {
            match CudaEvent::record(gpu, stream(address)) {
                Ok(event) => Self::Before(event),
                Err(Error::Invalid(_)) => Self::Captured { gpu, address },
                // The default stream, while one that it waits for is being captured.
                Err(Error::Driver { name, .. }) if name.contains("CAPTURE") => {
                    Self::Captured { gpu, address }
                }
                Err(_) => Self::Over,
            }
        }

        pub fn is_over(&mut self) -> bool {
            if let Self::Captured { gpu, address } = *self {
                *self = Self::on_stream(gpu, address);
            }
            match self {
                Self::Before(event) => event.is_done().unwrap_or(true),
                Self::Captured { .. } => false,
                Self::Synchronizing(thread) => thread.is_finished(),
                Self::Over => true,
            }
        }
    }
}

/// Without the GPU backend, no tensor is on a stream.
#[cfg(not(feature = "cuda"))]
mod none {
    use sentinel_host::{Queue, Result, Table};

    pub fn follow<T: Table>(_: &mut Queue<T>, _: usize) -> Result<()> {
        Ok(())
    }

    pub struct Work;

    impl Work {
        pub fn of(_: super::Place) -> Self {
            Self
        }

        pub fn is_over(&mut self) -> bool {
            true
        }
    }
}
