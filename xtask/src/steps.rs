//! Runs independent checks to the end, so that one failure hides no other.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

/// Runs the `chosen` steps, or all if there are none.
pub fn run_all<S: ValueEnum + Copy>(chosen: &[S], run: impl Fn(S) -> Result<()>) -> Result<()> {
    let steps = if chosen.is_empty() { S::value_variants() } else { chosen };
    let mut failed = Vec::new();
    for &step in steps {
        let value = step.to_possible_value().expect("no step is hidden");
        let name = value.get_name();
        eprintln!("\n== {name}");
        let start = Instant::now();
        match run(step) {
            Ok(()) => eprintln!("== {name}: ok in {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("== {name}: FAILED: {error:#}");
                failed.push(name.to_owned());
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}
