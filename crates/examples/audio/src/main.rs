//! The `audio` program.

use clap::Parser;
use sentinel_example_audio::host::{Options, run};

fn main() -> anyhow::Result<()> {
    println!("{}", run(&Options::parse())?);
    Ok(())
}
