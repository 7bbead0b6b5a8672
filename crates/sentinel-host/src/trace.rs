//! Tracing: when each command was submitted and when it ran, in a file that Perfetto opens.

use std::io::{self, BufWriter, Write};

use serde_json::json;

use crate::state::{Queues, Record};

/// Writes the finished commands in the Trace Event format.
///
/// The two clocks are aligned so that the quickest command spent no time queued.
pub fn write(queues: &Queues, output: impl Write) -> io::Result<()> {
    let mut records = Vec::new();
    for queue in queues.iter() {
        let finished = queue.trace.records(|| (queue.completed(), queue.head()));
        records.extend(finished.into_iter().map(|record| (queue, record)));
    }
    let delays = records.iter().map(|(_, record)| record.start - record.submission.time);
    let offset = delays.min().unwrap_or(0);
    let mut output = BufWriter::new(output);
    write!(
        output,
        "[{}",
        json!({ "ph": "M", "pid": 0, "name": "process_name", "args": { "name": "Sentinel bus" } })
    )?;
    for (queue, Record { submission, start, end }) in records {
        let (position, time) = (submission.position, submission.time);
        let name = queue.handler(submission.opcode).map_or("unknown", |handler| handler.name);
        let queue = queue.index;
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
