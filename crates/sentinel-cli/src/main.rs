//! The `sentinel` program.

use clap::Parser;

/// A resident GPU command bus, and an image pipeline built on it.
#[derive(Parser)]
#[command(name = "sentinel", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
