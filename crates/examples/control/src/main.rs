//! The `control` program.

use clap::Parser;
use sentinel_example_control::host::{Options, run};

fn main() -> anyhow::Result<()> {
    println!("{}", run(&Options::parse())?);
    Ok(())
}
