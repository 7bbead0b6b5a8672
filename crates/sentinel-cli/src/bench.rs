//! `sentinel bench`.

use anyhow::Result;
use sentinel_bench::{GROUPS, Options};

use crate::backend::BackendArgs;

/// Time the bus beside launches, graphs and the hardware's floor.
#[derive(clap::Args)]
#[command(mut_arg("only", |only| only.value_parser(sentinel_bench::names(GROUPS))))]
pub struct Args {
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args) -> Result<()> {
    args.options.run(args.backend.config()?, GROUPS)
}
