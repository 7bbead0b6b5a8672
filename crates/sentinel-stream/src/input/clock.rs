//! Turns the stamps on packets into times on a clock that never steps.

use std::time::{Instant, UNIX_EPOCH};

/// The clock of a live input, whose packets the kernel stamps with the time of day.
#[derive(Debug)]
pub(super) struct LiveClock {
    start: Instant,
    /// The latest reading, and the time of day then.
    now: u64,
    now_since_1970: u64,
    /// The latest time that has been given out.
    latest: u64,
}

impl LiveClock {
    pub fn new() -> Self {
        Self { start: Instant::now(), now: 0, now_since_1970: 0, latest: 0 }
    }

    /// Reads the clock.
    pub fn read(&mut self) -> u64 {
        self.now = self.start.elapsed().as_nanos() as u64;
        self.now_since_1970 = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        self.now
    }

    /// When the next packet arrived, given its stamp. If the time of day has been set meanwhile,
    /// this is still between the packet before and the latest reading.
    #[inline]
    pub fn arrival(&mut self, stamp: u64) -> u64 {
        let age = self.now_since_1970.saturating_sub(stamp);
        self.advance(self.now.saturating_sub(age))
    }

    /// Says that nothing is left from before `time`. Returns the clock's time.
    #[inline]
    pub fn advance(&mut self, time: u64) -> u64 {
        self.latest = self.latest.max(time);
        self.latest
    }
}

/// The clock of a capture. It moves on with the stamps, and stands still where they step back.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CaptureClock {
    pub time: u64,
    /// The stamp that `time` stands for, and the one that it stood for before a step back.
    stamp: Option<u64>,
    before_step: Option<u64>,
}

impl CaptureClock {
    /// Captures of several queues step back and forth by less than this many nanoseconds.
    const JITTER: u64 = 10_000_000;

    /// Whether this stamp is well before the latest.
    pub fn is_step_back(&self, stamp: u64) -> bool {
        self.stamp.is_some_and(|latest| stamp.saturating_add(Self::JITTER) < latest)
    }

    /// Moves to a stamp, and returns whether that was a leap.
    pub fn advance(&mut self, stamp: u64) -> bool {
        if self.is_step_back(stamp) {
            self.before_step = self.stamp.replace(stamp);
            return false;
        }
        // Stamps that are back where they were before a step have not moved.
        let resumed = self.before_step.take_if(|old| stamp.saturating_add(Self::JITTER) >= *old);
        let latest = resumed.max(self.stamp).unwrap_or(stamp);
        let passed = stamp.saturating_sub(latest);
        (self.time, self.stamp) = (self.time.saturating_add(passed), Some(latest.max(stamp)));
        passed > Self::JITTER
    }
}
