//! The trace file.

use std::thread;

use sentinel_host::{Bus, Error, Nop};
use sentinel_kernel::List;
use sentinel_suite::*;
use serde_json::Value;

use crate::rig::{BRIEFLY, Result, Rig, eventually};

cases![
    each_command_is_queued_and_then_runs,
    a_command_that_outlasts_its_launch_is_traced,
    only_the_latest_commands_are_kept,
    a_trace_needs_the_setting_and_a_working_output,
];

/// A pair of events.
#[derive(Debug)]
struct Span {
    name: String,
    command: u64,
    start: f64,
    end: f64,
}

fn spans(bus: &Bus<Tests>, category: &str) -> Result<Vec<Span>> {
    let mut json = Vec::new();
    bus.write_trace(&mut json)?;
    let mut events: Vec<Value> = serde_json::from_slice(&json)?;
    events.retain(|event| event["cat"] == category);
    let span = |[begin, end]: &[Value; 2]| {
        assert!(begin["ph"] == "b" && end["ph"] == "e" && begin["id"] == end["id"]);
        Some(Span {
            name: begin["name"].as_str()?.into(),
            command: begin["args"]["command"].as_u64()?,
            start: begin["ts"].as_f64()?,
            end: end["ts"].as_f64()?,
        })
    };
    let spans = events.as_chunks().0.iter().map(span);
    Ok(spans.map(|span| span.expect("each field")).collect())
}

fn each_command_is_queued_and_then_runs(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.trace, config.blocks) = (100, 2))?;
    let (mut other, mut buffer) = (bus.queue()?, bus.upload(&[0; 2])?);
    let mut expected = Vec::new();
    let mut expect = |queue: u32, handler: &str, ticket: sentinel_host::Ticket| {
        expected.push((format!("queue {queue} running: {handler}"), ticket.number()));
    };
    for scope in Scope::ALL {
        let ticket = on!(scope, bus.submit(Step(buffer.write(), 1)))?;
        expect(0, &format!("Step<{scope:?}>"), ticket);
    }
    let large = bus.submit(Spell::<Block>::new(buffer.write(), List::new(&[1])))?;
    expect(0, "Spell<Block>", large);
    let mut wave = other.wave();
    for chunk in buffer.chunks_mut(1) {
        let ticket = wave.submit(Step::<Thread>::new(chunk.write(), 1))?;
        expect(1, "Step<Thread>", ticket);
    }

    let (queued, running) = (spans(&bus, "queued")?, spans(&bus, "running")?);
    let found: Vec<_> = running.iter().map(|s| (s.name.clone(), s.command)).collect();
    assert_eq!(found, expected);
    for (queued, running) in queued.iter().zip(&running) {
        let times = [queued.start, queued.end, running.start, running.end];
        assert!(times.is_sorted(), "{queued:?} {running:?}");
    }
    assert!(running[..5].is_sorted_by(|a, b| a.end <= b.start));
    Ok(())
}

fn a_command_that_outlasts_its_launch_is_traced(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.trace, config.blocks) = (16, 2))?;
    for scope in Scope::ALL {
        let mut latch = Latch::new(&bus)?;
        on!(scope, bus.submit(Hold(latch.handle())))?;
        eventually(|| latch.is_reached());
        thread::sleep(4 * BRIEFLY);
    }
    assert!(spans(&bus, "running")?.iter().map(|span| span.command).eq(0..4));
    Ok(())
}

fn only_the_latest_commands_are_kept(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.trace = 16)?;
    assert!(spans(&bus, "running")?.is_empty());
    (0..100).try_for_each(|_| bus.submit(Nop).map(drop))?;
    let (mut claimed, plot) = (bus.pinned(&[0])?, Mistake::Panic.by(0..1, false));
    bus.submit(Misbehave::<Thread>::new(claimed.write(), plot))?;
    let commands: Vec<_> = spans(&bus, "running")?.iter().map(|s| s.command).collect();
    assert_eq!(commands, (85..100).collect::<Vec<_>>());
    Ok(())
}

fn a_trace_needs_the_setting_and_a_working_output(rig: &Rig) -> Result {
    let off = rig.open()?.write_trace(Vec::new());
    assert_error!(off, Error::Invalid(_), "Config::trace");
    let full = rig.open_with(|c| c.trace = 1)?.write_trace(&mut [0; 4][..]);
    assert_error!(full, Error::System(_), "cannot write the trace");
    Ok(())
}
