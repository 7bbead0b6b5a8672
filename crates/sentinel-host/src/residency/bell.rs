//! What the supervisor sleeps on.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::{self, read, write};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::handshake::Urgency;

/// Rings now or after a delay. Waking a sleeping core costs the ringer more than a launch does,
/// and setting a timer a fraction of that.
pub struct Bell {
    now: OwnedFd,
    soon: OwnedFd,
    delay: Timespec,
}

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

impl Bell {
    pub fn new(delay: Duration) -> io::Result<Self> {
        Ok(Self {
            now: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            soon: timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )?,
            delay: timespec(delay),
        })
    }

    pub fn ring(&self, urgency: Urgency) {
        let once = Itimerspec { it_interval: timespec(Duration::ZERO), it_value: self.delay };
        // Neither call can fail on these descriptors with these values.
        let _ = match urgency {
            Urgency::Now => write(&self.now, &1u64.to_ne_bytes()).map(drop),
            Urgency::Soon => {
                timerfd_settime(&self.soon, TimerfdTimerFlags::empty(), &once).map(drop)
            }
        };
    }

    /// Sleeps until the bell has rung since the last sleep, or for `timeout`. It may end early.
    pub fn sleep(&self, timeout: Option<Duration>) {
        let bells = [&self.now, &self.soon];
        let mut rung = bells.map(|bell| PollFd::new(bell, PollFlags::IN));
        if poll(&mut rung, timeout.map(timespec).as_ref()).is_ok_and(|count| count > 0) {
            for bell in bells {
                let _ = read(bell, &mut [0; 8]);
            }
        }
    }
}
