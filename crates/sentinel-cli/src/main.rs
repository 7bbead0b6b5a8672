//! The `sentinel` program.

mod settings;
mod signals;
mod source;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A resident GPU command bus, and an image pipeline built on it.
#[derive(Parser)]
#[command(name = "sentinel", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Source(source::Args),
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> anyhow::Result<()> {
    match settings::parse::<Cli>()?.command {
        Command::Source(args) => source::run(args),
    }
}
