//! Shares one stream among sending threads.

use std::ops::Range;
use std::sync::{Condvar, Mutex};

/// Hands out runs of consecutive packets, and holds back threads that get too far ahead of one
/// that has stalled, so that the stream stays within a receiver's window.
pub(super) struct Schedule {
    state: Mutex<State>,
    progress: Condvar,
    packets_per_image: u64,
    max_lead: u64,
}

struct State {
    next: u64,
    end: u64,
    /// The first packet of each thread's present run.
    running: Vec<Option<u64>>,
}

impl Schedule {
    /// A receiver sends each such run of DQRI packets to one queue, so threads seldom meet in one.
    const RUN: u64 = 256;
    /// Half of a receiver's default window.
    const MAX_LEAD_BYTES: u64 = 64 << 20;
    const MAX_LEAD_IMAGES: u64 = 4096;

    pub fn new(packets: usize, payload_bytes: usize, images: Option<u64>, threads: usize) -> Self {
        let packets_per_image = packets as u64;
        let end = images.unwrap_or(u64::MAX).saturating_mul(packets_per_image);
        let max_lead = Self::MAX_LEAD_BYTES / payload_bytes as u64;
        Self {
            state: Mutex::new(State { next: 0, end, running: vec![None; threads] }),
            progress: Condvar::new(),
            packets_per_image,
            max_lead: max_lead.min(Self::MAX_LEAD_IMAGES * packets_per_image),
        }
    }

    /// Marks the thread's last run as sent and gives it another. With `stop`, the stream ends with
    /// the last image that has been begun.
    pub fn next(&self, thread: usize, stop: bool) -> Option<Range<u64>> {
        let mut state = self.state.lock().expect("no panic under this lock");
        state.running[thread] = None;
        if stop {
            state.end = state.end.min(state.next.next_multiple_of(self.packets_per_image));
        }
        self.progress.notify_all();
        let too_far = |state: &mut State| {
            state.next < state.end
                && state.running.iter().flatten().any(|first| state.next - first >= self.max_lead)
        };
        let mut state = self.progress.wait_while(state, too_far).expect("no panic under this lock");
        let run = state.next..state.end.min(state.next + Self::RUN);
        if run.is_empty() {
            return None;
        }
        state.running[thread] = Some(run.start);
        state.next = run.end;
        Some(run)
    }

    /// Ends the stream for all threads, after one has failed.
    pub fn abort(&self) {
        self.state.lock().expect("no panic under this lock").end = 0;
        self.progress.notify_all();
    }
}
