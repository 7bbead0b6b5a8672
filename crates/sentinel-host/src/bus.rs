//! Opening, steering and closing a bus.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sentinel_kernel::Table;

use crate::backend::Resources;
use crate::config::Config;
use crate::error::{Error, Failure, Result};
use crate::monitor::{Monitor, Stats};
use crate::queue::Queue;
use crate::residency::ResidentKernel;
use crate::session::Session;
use crate::trace;

/// A resident kernel that runs the handlers of table `T`, together with its first [`Queue`], which
/// it dereferences to.
///
/// A process may have several, on any devices. When a bus and all its other queues have been
/// dropped, it finishes the commands that were submitted and stops. Buffers may outlive it.
pub struct Bus<T: Table>(Queue<T>);

impl<T: Table<State = ()>> Bus<T> {
    /// Opens a bus with the default settings.
    pub fn open() -> Result<Self> {
        Self::open_with(Config::default())
    }

    /// Opens a bus.
    pub fn open_with(config: Config) -> Result<Self> {
        Self::open_with_state(config, ())
    }
}

impl<T: Table> Bus<T> {
    /// Opens a bus whose handlers can read `state`.
    pub fn open_with_state(config: Config, state: T::State) -> Result<Self> {
        let session = Session::start(ResidentKernel::load::<T>(config, &state)?)?;
        let bus = Self(Queue::new(Arc::new(session))?);
        bus.launch()?;
        // Last, so that the bus's own threads do not inherit it.
        if let Some(scheduling) = bus.kernel().config.scheduling {
            scheduling.apply()?;
        }
        Ok(bus)
    }

    /// Another queue, with a ring of its own, for another thread.
    ///
    /// It takes the place of a dropped queue where it can. Once all [`MAX_QUEUES`](crate::MAX_QUEUES)
    /// places have been used, it may wait for such a queue's commands. If each dropped queue has a
    /// failure, it then fails with one of them until they are [acknowledged](Self::acknowledge).
    pub fn queue(&self) -> Result<Queue<T>> {
        Queue::new(Arc::clone(self.session()))
    }

    /// As [`Queue::acknowledge`], and also clears the failures that dropped queues have left.
    pub fn acknowledge(&mut self, timeout: Duration) -> Result<Option<Failure>> {
        self.0.acknowledge_with(timeout, |queue| {
            queue.is_dropped() && queue.status.failed_before(u64::MAX)
        })
    }

    /// A handle through which other threads can watch the bus.
    pub fn monitor(&self) -> Monitor {
        Monitor(Arc::clone(self.kernel()))
    }

    /// The bus's counters.
    pub fn stats(&self) -> Stats {
        self.monitor().stats()
    }

    /// The kernel's registers and local memory. The CPU backend has neither.
    pub fn resources(&self) -> Option<Resources> {
        self.kernel().device().resources()
    }

    /// Whether the kernel is on the device or on its way there, and not parked.
    pub fn is_running(&self) -> bool {
        self.monitor().is_running()
    }

    /// Lets the commands so far finish, and waits until the kernel has left the device. Whatever the
    /// residency, it stays away until the next submit or [`launch`](Self::launch).
    pub fn park(&self, timeout: Duration) -> Result<()> {
        let (kernel, start) = (self.kernel(), Instant::now());
        self.finish_all(timeout)?;
        kernel.park(timeout.saturating_sub(start.elapsed())).map_err(|error| {
            if matches!(error, Error::Timeout(_)) { Error::Timeout(timeout) } else { error }
        })
    }

    /// Lets the commands so far finish, and gives later ones another state. This parks the kernel
    /// for a moment, so pass what changes often as an argument.
    #[allow(unsafe_code)]
    pub fn set_state(&mut self, state: T::State) -> Result<()> {
        let (kernel, timeout) = (self.kernel(), self.config().timeout);
        self.finish_all(timeout)?;
        // SAFETY: the type is the table's, and the kernel is parked.
        let write = || unsafe { kernel.context.write_state(&kernel.heap, &state) };
        kernel.while_parked(timeout, write)?
    }

    /// Launches the kernel if it is parked, so that the next command does not wait for that.
    pub fn launch(&self) -> Result<()> {
        self.kernel().wake()
    }

    /// Gives back to the driver the memory that dropped buffers have left in the bus's cache.
    pub fn trim(&self) {
        self.session().pool.trim();
    }

    /// Writes the commands that [`Config::trace`] has kept, once they have finished, as a JSON file
    /// that Perfetto opens.
    pub fn write_trace(&self, output: impl io::Write) -> Result<()> {
        let kernel = self.kernel();
        if kernel.config.trace == 0 {
            return Err(Error::Invalid(
                "tracing is off: open the bus with `Config::trace` above 0".into(),
            ));
        }
        self.finish_all(kernel.config.timeout)?;
        trace::write(&kernel.queues, output)
            .map_err(|error| Error::System(format!("cannot write the trace ({error})")))
    }

    /// Lets the commands so far finish on every queue, and closes the bus unless other queues remain.
    /// Unlike a drop, it reports a timeout, or a failure that nobody has acknowledged.
    ///
    /// If a handler never ends, the memory that it might use is leaked.
    pub fn shutdown(self, timeout: Duration) -> Result<()> {
        if let Err(error) = self.finish_all(timeout) {
            if Arc::strong_count(self.session()) == 1 {
                self.session().supervisor.give_up();
            }
            return Err(error);
        }
        self.kernel().queues.iter().try_for_each(|queue| queue.outcome(queue.completed()))
    }

    /// Waits for what every queue has submitted so far.
    fn finish_all(&self, timeout: Duration) -> Result<()> {
        self.kernel().check()?;
        let heads: Vec<_> =
            self.kernel().queues.iter().map(|queue| (queue, queue.head())).collect();
        self.kernel()
            .wait_until(timeout, || heads.iter().all(|(queue, head)| queue.completed() >= *head))
    }
}

impl<T: Table> Deref for Bus<T> {
    type Target = Queue<T>;

    #[inline(always)]
    fn deref(&self) -> &Queue<T> {
        &self.0
    }
}

impl<T: Table> DerefMut for Bus<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Queue<T> {
        &mut self.0
    }
}
