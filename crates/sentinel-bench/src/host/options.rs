//! The command line of a benchmark program.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use sentinel_host::{Config, Memory};
use serde_json::{Map, Value};

use super::run::{Group, Run};
use super::table;

/// Which rows to measure, and how to print them.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Run only these groups of rows
    #[arg(long, value_delimiter = ',', value_name = "GROUP,...")]
    pub only: Vec<String>,
    /// Print one JSON object: each row's figure, and the device
    #[arg(long)]
    pub json: bool,
    /// Where the rings lie [default: device memory if the CPU can write it]
    #[arg(long, value_name = "device|pinned")]
    pub ring: Option<Memory>,
}

/// The parser of `--only` for a program that has these groups.
pub fn names(groups: &[Group]) -> PossibleValuesParser {
    PossibleValuesParser::new(groups.iter().map(|group| group.name))
}

impl Options {
    /// Measures the chosen groups and prints their rows. One that fails does not stop the others.
    pub fn run(&self, config: Config, groups: &[Group]) -> Result<()> {
        let device = config.backend.describe(config.device)?;
        if cfg!(debug_assertions) {
            eprintln!("this is a debug build: use --release for figures that mean something");
        }
        let config = Config { ring: self.ring, ..config };
        let (mut run, mut failed) = (Run { config, rows: Vec::new() }, Vec::new());
        eprintln!("the ring is in {}", run.open(|_| {})?.ring());
        for group in groups {
            if self.only.is_empty() || self.only.iter().any(|name| name == group.name) {
                eprintln!("measuring {}", group.name);
                if let Err(error) = (group.measure)(&mut run) {
                    eprintln!("{} failed: {error:#}", group.name);
                    failed.push(group.name);
                }
            }
        }

        if self.json {
            let mut object: Map<_, _> =
                run.rows.iter().map(|&(row, figure)| (row.to_owned(), figure.into())).collect();
            object.insert("device".into(), device.name.into());
            println!("{:#}", Value::Object(object));
        } else {
            table::print(&run.rows);
        }
        ensure!(failed.is_empty(), "these groups failed: {}", failed.join(", "));
        Ok(())
    }
}
