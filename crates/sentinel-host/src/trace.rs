//! Tracing: when each command was submitted and when it ran, in a file that Perfetto opens.

use std::io::{self, BufWriter, Write};
use std::sync::Mutex;

use sentinel_kernel::wire::Span;
use serde_json::json;

use crate::channel::Channel;
use crate::shared::{Permanent, Shared, lock};

/// A queue's latest commands. Both halves are indexed by position.
pub struct TraceLog {
    spans: Permanent<[Span]>,
    submissions: Mutex<Vec<Option<Submission>>>,
}

#[derive(Clone, Copy)]
struct Submission {
    position: u64,
    opcode: u32,
    /// Nanoseconds since the bus was opened.
    time: i64,
}

/// A command that has run. Its span is on the device's clock.
struct Record {
    queue: usize,
    submission: Submission,
    start: i64,
    end: i64,
}

impl TraceLog {
    pub fn new(spans: Permanent<[Span]>) -> Self {
        Self { submissions: Mutex::new(vec![None; spans.len()]), spans }
    }

    pub fn is_on(&self) -> bool {
        !self.spans.is_empty()
    }

    /// Notes that the command at `position` is about to be submitted.
    pub fn note(&self, shared: &Shared, position: u64, opcode: u32) {
        let time = shared.opened.elapsed().as_nanos() as i64;
        lock(&self.submissions)[position as usize % self.spans.len()] =
            Some(Submission { position, opcode, time });
    }
}

fn records(channel: &Channel) -> Vec<Record> {
    // While this is held, no later command can be submitted and overwrite a span.
    let submissions = lock(&channel.trace.submissions);
    let completed = channel.completed();
    let oldest = channel.head().saturating_sub(submissions.len() as u64);
    let finished =
        submissions.iter().zip(channel.trace.spans.iter()).filter_map(|(submission, span)| {
            let submission = submission
                .filter(|submission| (oldest..completed).contains(&submission.position))?;
            // A command that panicked recorded nothing, and left an older command's span in place.
            let record = Record {
                queue: channel.index,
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

/// Writes the finished commands in the Trace Event format.
///
/// The two clocks are aligned so that the quickest command spent no time queued.
pub fn write(shared: &Shared, output: impl Write) -> io::Result<()> {
    let records: Vec<_> = shared.channels().flat_map(records).collect();
    let offset =
        records.iter().map(|record| record.start - record.submission.time).min().unwrap_or(0);
    let mut output = BufWriter::new(output);
    write!(
        output,
        "[{}",
        json!({ "ph": "M", "pid": 0, "name": "process_name", "args": { "name": "Sentinel bus" } })
    )?;
    for Record { queue, submission: Submission { position, opcode, time }, start, end } in records {
        let name = shared
            .handlers
            .get(opcode as usize)
            .copied()
            .flatten()
            .map_or("unknown", |handler| handler.name);
        let id = format!("{queue}:{position}");
        for (phase, from, to) in
            [("queued", time, start - offset), ("running", start - offset, end - offset)]
        {
            for (edge, time) in [("b", from), ("e", to)] {
                let event = json!({
                    "ph": edge, "pid": 0, "tid": queue, "cat": phase, "id": id, "ts": time as f64 / 1e3,
                    "name": format!("queue {queue} {phase}: {name}"), "args": { "command": position },
                });
                write!(output, ",\n{event}")?;
            }
        }
    }
    writeln!(output, "]")?;
    output.flush()
}
