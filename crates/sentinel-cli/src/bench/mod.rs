//! `sentinel bench`.

mod capi;
mod end_to_end;
mod ingest;
pub mod link;
mod table;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use sentinel_bench::{Group, Run};
use serde_json::{Map, Value};

use crate::backend::BackendArgs;

/// The groups that run by default, in order.
const GROUPS: &[&[Group]] =
    &[sentinel_bench::GROUPS, ingest::GROUPS, capi::GROUPS, link::GROUPS, end_to_end::GROUPS];

fn usual_groups() -> impl Iterator<Item = &'static Group> {
    GROUPS.iter().copied().flatten()
}

fn groups() -> impl Iterator<Item = &'static Group> {
    usual_groups().chain(sentinel_corners::GROUPS)
}

/// Time the bus beside launches, graphs and the hardware's floor.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    backend: BackendArgs,
    /// Run only these groups of rows [default: all but corners, which takes gigabytes]
    #[arg(long, value_delimiter = ',', value_name = "GROUP,...", value_parser = PossibleValuesParser::new(groups().map(|group| group.name)))]
    only: Vec<String>,
    /// Print one JSON object: each row's figure, and the device
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (config, device) = args.backend.choose()?;
    if cfg!(debug_assertions) {
        eprintln!("this is a debug build: use --release for figures that mean something");
    }
    let mut run = Run::new(config.backend, config.device);
    let is_named = |group: &&Group| args.only.iter().any(|name| name == group.name);
    let chosen: Vec<_> = if args.only.is_empty() {
        usual_groups().collect()
    } else {
        groups().filter(is_named).collect()
    };
    // A group that fails does not cost the rows of the others.
    let mut failed = Vec::new();
    for group in chosen {
        eprintln!("measuring {}", group.name);
        if let Err(error) = (group.measure)(&mut run) {
            eprintln!("{} failed: {error:#}", group.name);
            failed.push(group.name);
        }
    }

    if args.json {
        let mut object: Map<_, _> =
            run.rows.iter().map(|&(row, figure)| (row.to_owned(), figure.into())).collect();
        object.insert("device".into(), device.name.into());
        println!("{:#}", Value::Object(object));
    } else {
        table::print(&run.rows);
    }
    failed
        .is_empty()
        .then_some(())
        .with_context(|| format!("these groups failed: {}", failed.join(", ")))
}
