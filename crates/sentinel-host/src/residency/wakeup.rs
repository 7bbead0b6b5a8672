//! What the supervisor sleeps on.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{read, write};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::handshake::Urgency;
use crate::error::{Error, Result};

/// Wakes it now or after a delay. Waking a sleeping core costs the caller more than a launch does,
/// and setting a timer a fraction of that.
pub struct Wakeup {
    now: OwnedFd,
    soon: OwnedFd,
    delay: Timespec,
}

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

impl Wakeup {
    pub fn new(delay: Duration) -> Result<Self> {
        let refused =
            |errno| Error::System(format!("cannot make the supervisor's timer ({errno})"));
        Ok(Self {
            now: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(refused)?,
            soon: timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )
            .map_err(refused)?,
            delay: timespec(delay),
        })
    }

    pub fn wake(&self, urgency: Urgency) {
        let once = Itimerspec { it_interval: timespec(Duration::ZERO), it_value: self.delay };
        // Neither call can fail on these descriptors with these values.
        let _ = match urgency {
            Urgency::Now => write(&self.now, &1u64.to_ne_bytes()).map(drop),
            Urgency::Soon => {
                timerfd_settime(&self.soon, TimerfdTimerFlags::empty(), &once).map(drop)
            }
        };
    }

    /// Sleeps until there has been a wake since the last sleep, or for `timeout`. It may end early.
    pub fn sleep(&self, timeout: Option<Duration>) {
        let sources = [&self.now, &self.soon];
        let mut ready = sources.map(|source| PollFd::new(source, PollFlags::IN));
        if poll(&mut ready, timeout.map(timespec).as_ref()).is_ok_and(|count| count > 0) {
            for source in sources {
                let _ = read(source, &mut [0; 8]);
            }
        }
    }
}
