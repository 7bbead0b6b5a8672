//! The thread that renews and relaunches the kernel, wakes futures and notices a dead device.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::handshake::{Kernel, Start};
use super::kernel::ResidentKernel;
use crate::error::{Error, Result};
use crate::os::{nap, pause, poll};

/// How often it asks the driver about faults.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a kernel with no work left gets to park, when its bus closes.
const PARTING: Duration = Duration::from_secs(1);

/// Dropping it lets the kernel finish its work, and stops it.
pub struct Supervisor {
    kernel: Arc<ResidentKernel>,
    /// Set if a shutdown has already waited for as long as its caller wanted.
    given_up: AtomicBool,
    closing: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn start(kernel: Arc<ResidentKernel>) -> Result<Self> {
        let (closing, now) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let mut watch = Watch {
            kernel: Arc::clone(&kernel),
            closing: Arc::clone(&closing),
            running: (0, now),
            activity: (0, now),
            checked: now,
        };
        let thread = thread::Builder::new().name("sentinel-supervisor".into());
        let thread = thread.spawn(move || watch.run()).map_err(|error| {
            Error::System(format!("cannot start the bus's supervisor thread ({error})"))
        })?;
        Ok(Self { kernel, given_up: false.into(), closing, thread: Some(thread) })
    }

    /// Has the drop leave unfinished commands behind.
    pub fn give_up(&self) {
        self.given_up.store(true, Relaxed);
    }

    /// However long the backlog, waits while it shrinks.
    fn drain(&self) -> Result<()> {
        let kernel = &*self.kernel;
        let completed = || kernel.queues.iter().map(|queue| queue.completed()).sum::<u64>();
        while kernel.has_work() && !self.given_up.load(Relaxed) {
            let before = completed();
            kernel.wait_until(kernel.config.timeout, || {
                completed() != before || !kernel.has_work()
            })?;
        }
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let thread = self.thread.take().expect("only taken here");
        let kernel = &*self.kernel;
        if !kernel.heap.process.is_current() {
            return mem::forget(thread);
        }
        let _ = kernel.check().and_then(|()| self.drain());
        let patience =
            if kernel.has_work() { PARTING / 10 } else { kernel.config.timeout.max(PARTING) };
        self.closing.store(true, Release);
        kernel.handshake.set_warm(false);
        kernel.notify_supervisor();
        let retire = || {
            kernel.handshake.retire(kernel.signals());
            Ok(())
        };
        // The thread may be stuck in the driver, behind a handler that never ends.
        let is_over = || thread.is_finished() && (kernel.is_parked() || kernel.alive().is_err());
        match poll(patience, is_over, retire) {
            Ok(()) => kernel.device().flush_output(),
            Err(_) => kernel.heap.leak(),
        }
        kernel.die(Error::Closed);
        wake_tasks(kernel);
    }
}

fn wake_tasks(kernel: &ResidentKernel) -> Option<Instant> {
    kernel.wakers.wake_ready(&kernel.queues, || kernel.alive().is_ok())
}

/// The thread's own state.
struct Watch {
    kernel: Arc<ResidentKernel>,
    closing: Arc<AtomicBool>,
    /// The launch that is running, and when the supervisor first saw it.
    running: (u64, Instant),
    /// The sum of the queues' heads, and when it last saw work.
    activity: (u64, Instant),
    checked: Instant,
}

impl Watch {
    fn run(&mut self) {
        while !self.closing.load(Acquire) && self.kernel.alive().is_ok() {
            let looked =
                if self.kernel.is_parked() { self.tend_parked() } else { self.tend_running() };
            let may_sleep = looked.unwrap_or_else(|error| {
                self.kernel.die(error);
                false
            });
            let (tick, wakeup) = (self.kernel.config.residency.tick(), &self.kernel.wakeup);
            match wake_tasks(&self.kernel) {
                Some(newest) => {
                    let waited = newest.elapsed();
                    pause(waited, || wakeup.sleep(Some(nap(waited).min(tick))));
                }
                None if may_sleep => wakeup.sleep(None),
                // A launch that blocks has already taken its time.
                None if self.kernel.device().launch_blocks() && self.kernel.is_parked() => {}
                None => wakeup.sleep(Some(self.until_renewal().unwrap_or(tick).min(tick))),
            }
        }
        wake_tasks(&self.kernel);
    }

    /// The sooner a renewal is enqueued, the longer it has to find an SM.
    fn until_renewal(&self) -> Option<Duration> {
        self.kernel.config.residency.renewal().checked_sub(self.running.1.elapsed())
    }

    /// Launches if there is work. Returns whether the bus can be left alone until this is woken.
    fn tend_parked(&mut self) -> Result<bool> {
        let kernel = &*self.kernel;
        if kernel.device().prints() {
            let _launcher = kernel.handshake.launcher();
            if kernel.is_parked() {
                kernel.device().flush_output();
            }
        }
        let may_sleep = kernel.handshake.relaunch_if_needed(kernel)?;
        self.running = (kernel.handshake.launched(), Instant::now());
        Ok(may_sleep)
    }

    /// Replaces a launch that has grown old while the bus is in use.
    fn tend_running(&mut self) -> Result<bool> {
        let (kernel, now) = (&*self.kernel, Instant::now());
        let residency = kernel.config.residency;
        let heads = kernel.queues.iter().map(|queue| queue.head()).sum();
        if heads != self.activity.0 || kernel.has_work() {
            self.activity = (heads, now);
        }
        let running = kernel.signals().ended.acquire() + 1;
        if running != self.running.0 {
            self.running = (running, now);
        }
        let wanted = kernel.handshake.is_warm() || now - self.activity.1 < residency.idle();
        if wanted && now - self.running.1 >= residency.renewal() {
            let launcher = kernel.handshake.launcher();
            if kernel.handshake.launched() == running && !kernel.is_parked() {
                let may_overlap = kernel.device().fits_two_launches()
                    && kernel.signals().relievable.load() == running;
                launcher.launch(kernel, if may_overlap { Start::Beside } else { Start::Behind })?;
                self.running = (running + 1, now);
            }
        }
        if now - self.checked >= CHECK_INTERVAL {
            self.checked = now;
            kernel.device().check()?;
        }
        Ok(false)
    }
}
