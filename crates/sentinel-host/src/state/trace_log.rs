//! When each of a queue's commands was submitted, and when it ran.

use std::sync::Mutex;
use std::time::Duration;

use sentinel_kernel::wire::Span;

use crate::heap::Permanent;
use crate::os::lock;

/// A queue's latest commands. Both halves are indexed by position.
pub struct TraceLog {
    spans: Permanent<[Span]>,
    submissions: Mutex<Vec<Option<Submission>>>,
}

#[derive(Clone, Copy)]
pub struct Submission {
    pub position: u64,
    pub opcode: u32,
    /// Nanoseconds since the bus was opened.
    pub time: i64,
}

/// A command that has run. Its span is on the device's clock.
pub struct Record {
    pub submission: Submission,
    pub start: i64,
    pub end: i64,
}

impl TraceLog {
    pub fn new(spans: Permanent<[Span]>) -> Self {
        Self { submissions: Mutex::new(vec![None; spans.len()]), spans }
    }

    pub fn is_on(&self) -> bool {
        !self.spans.is_empty()
    }

    /// Notes that the command at `position` is about to be submitted.
    pub fn note(&self, uptime: Duration, position: u64, opcode: u32) {
        let time = uptime.as_nanos() as i64;
        lock(&self.submissions)[position as usize % self.spans.len()] =
            Some(Submission { position, opcode, time });
    }

    /// The commands that have finished. `positions` gives the queue's completed position and its head.
    pub fn records(&self, positions: impl FnOnce() -> (u64, u64)) -> Vec<Record> {
        // While this is held, no later command can be submitted and overwrite a span.
        let submissions = lock(&self.submissions);
        let (completed, head) = positions();
        let oldest = head.saturating_sub(submissions.len() as u64);
        let finished =
            submissions.iter().zip(self.spans.iter()).filter_map(|(submission, span)| {
                let submission = submission
                    .filter(|submission| (oldest..completed).contains(&submission.position))?;
                // A command that panicked recorded nothing, and left an older command's span in place.
                let record = Record {
                    submission,
                    start: span.start.load() as i64,
                    end: span.end.load() as i64,
                };
                (span.after.load() == submission.position + 1).then_some(record)
            });
        let mut records: Vec<_> = finished.collect();
        records.sort_by_key(|record| record.submission.position);
        records
    }
}
