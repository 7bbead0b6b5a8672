//! The thread that renews and relaunches the kernel, wakes futures and notices a dead device.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::bell::Bell;
use crate::shared::Shared;
use crate::{Error, Result, wait};

/// How often it asks the driver about faults.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a kernel with no work left gets to park, when its bus closes.
const PARTING: Duration = Duration::from_secs(1);

/// How often the supervisor looks at a running kernel.
fn tick(shared: &Shared) -> Duration {
    Duration::from_millis(1).min(shared.config.residency.renewal() / 2)
}

/// A bus while it has queues. Dropping the last share lets it finish its work, and stops it.
pub struct Session {
    pub shared: Arc<Shared>,
    /// Set if a shutdown has already waited for as long as its caller wanted.
    pub given_up: OnceLock<()>,
    closing: Arc<AtomicBool>,
    supervisor: Option<JoinHandle<()>>,
}

impl Session {
    pub fn start(shared: Arc<Shared>) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let refused = |error: io::Error| {
            Error::System(format!("cannot start the bus's supervisor thread ({error})"))
        };
        let bell = Arc::new(Bell::new(tick(&shared) / 2).map_err(|errno| refused(errno.into()))?);
        let mut supervisor =
            Supervisor::new(Arc::clone(&shared), Arc::clone(&closing), Arc::clone(&bell));
        let thread = thread::Builder::new().name("sentinel-supervisor".into());
        let thread = thread.spawn(move || supervisor.run()).map_err(refused)?;
        shared.handshake.set_bell(move |urgency| bell.ring(urgency));
        shared.stopped.store(false, Release);
        Ok(Self { shared, given_up: OnceLock::new(), closing, supervisor: Some(thread) })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let shared = &*self.shared;
        let completed = || shared.channels().map(|channel| channel.completed()).sum::<u64>();
        // However long the backlog, wait while it shrinks.
        while shared.has_work() && self.given_up.get().is_none() {
            let before = completed();
            if shared
                .wait_until(shared.config.timeout, || completed() != before || !shared.has_work())
                .is_err()
            {
                break;
            }
        }
        let patience =
            if shared.has_work() { Duration::ZERO } else { shared.config.timeout.max(PARTING) };
        self.closing.store(true, Release);
        shared.handshake.set_warm(false);
        shared.handshake.ring();
        // The supervisor may be stuck in the driver, behind a handler that never ends.
        let supervisor = self.supervisor.take().expect("only taken here");
        let retire = || {
            shared.handshake.retire(&shared.signals);
            Ok(())
        };
        let over =
            || supervisor.is_finished() && (shared.is_parked() || shared.death.get().is_some());
        let stopped = wait::poll(patience.max(PARTING / 10), over, retire).is_ok();
        if stopped {
            shared.device().flush_output();
        }
        shared.stopped.store(stopped, Release);
        shared.death.get_or_init(|| Error::Closed);
        shared.wakers.wake_ready(shared);
    }
}

struct Supervisor {
    shared: Arc<Shared>,
    closing: Arc<AtomicBool>,
    bell: Arc<Bell>,
    /// The launch that is running, and when the supervisor first saw it.
    running: (u64, Instant),
    /// The sum of the queues' heads, and when it last saw work.
    activity: (u64, Instant),
    checked: Instant,
}

impl Supervisor {
    fn new(shared: Arc<Shared>, closing: Arc<AtomicBool>, bell: Arc<Bell>) -> Self {
        let now = Instant::now();
        Self { shared, closing, bell, running: (0, now), activity: (0, now), checked: now }
    }

    fn run(&mut self) {
        while !self.closing.load(Acquire) && self.shared.alive().is_ok() {
            let looked =
                if self.shared.is_parked() { self.tend_parked() } else { self.tend_running() };
            let may_sleep = looked.unwrap_or_else(|error| {
                self.shared.death.get_or_init(|| error);
                false
            });
            let tick = tick(&self.shared);
            match self.shared.wakers.wake_ready(&self.shared) {
                Some(newest) => {
                    wait::pause(newest.elapsed(), |time| self.bell.sleep(Some(time.min(tick))))
                }
                None if may_sleep => self.bell.sleep(None),
                // A launch that blocks has already taken its time.
                None if self.shared.device().launch_blocks() && self.shared.is_parked() => {}
                None => self.bell.sleep(Some(tick)),
            }
        }
        self.shared.wakers.wake_ready(&self.shared);
    }

    /// Launches if there is work. Returns whether the bus can be left alone until it rings.
    fn tend_parked(&mut self) -> Result<bool> {
        let shared = &*self.shared;
        if shared.device().prints() {
            let _launcher = shared.handshake.launcher();
            if shared.is_parked() {
                shared.device().flush_output();
            }
        }
        let may_sleep = shared.handshake.relaunch_if_needed(shared)?;
        self.running = (shared.handshake.launched(), Instant::now());
        Ok(may_sleep)
    }

    /// Replaces a launch that has grown old while the bus is in use.
    fn tend_running(&mut self) -> Result<bool> {
        let (shared, now) = (&*self.shared, Instant::now());
        let residency = shared.config.residency;
        let heads = shared.channels().map(|channel| channel.head()).sum();
        if heads != self.activity.0 || shared.has_work() {
            self.activity = (heads, now);
        }
        let running = shared.signals.ended.acquire() + 1;
        if running != self.running.0 {
            self.running = (running, now);
        }
        let wanted = shared.handshake.is_warm() || now - self.activity.1 < residency.idle();
        if wanted && now - self.running.1 >= residency.renewal() {
            let launcher = shared.handshake.launcher();
            if shared.handshake.launched() == running && !shared.is_parked() {
                launcher.launch(shared, None)?;
                self.running = (running + 1, now);
            }
        }
        if now - self.checked >= CHECK_INTERVAL {
            self.checked = now;
            shared.device().check()?;
        }
        Ok(false)
    }
}
