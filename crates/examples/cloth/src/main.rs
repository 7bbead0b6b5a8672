//! The `cloth` program.

use clap::Parser;
use sentinel_example_cloth::host::{Options, run};

fn main() -> anyhow::Result<()> {
    println!("{}", run(&Options::parse())?);
    Ok(())
}
