//! The commands of the `sentinel` program, and two of them for other programs to embed.

#[macro_use]
mod log;

mod backend;
mod bench;
mod doctor;
mod dpdk;
mod egress;
mod embedding;
mod format;
mod hello;
mod invocation;
mod pipeline;
mod settings;
mod signals;
mod source;
mod store;
mod watch;

/// The pipeline and the receiver inside another program, with the settings of their commands.
pub mod embedded {
    pub use crate::egress::UCX_DEFAULTS;
    pub use crate::egress::receive::embedded::EmbeddedReceiver;
    pub use crate::embedding::{Delivery, Images, Settings};
    pub use crate::pipeline::embedded::EmbeddedPipeline;
}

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
    Hello(hello::Args),
    Doctor(doctor::Args),
    Bench(bench::Args),
    Source(source::Args),
    Send(egress::send::Args),
    Receive(egress::receive::Args),
    Pipeline(Box<pipeline::Args>),
}

/// Runs the command that this process was given.
pub fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            log!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> anyhow::Result<()> {
    match settings::parse::<Cli>()?.command {
        Command::Hello(args) => hello::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Source(args) => source::run(args),
        Command::Send(args) => egress::send::run(args),
        Command::Receive(args) => egress::receive::run(args),
        Command::Pipeline(args) => pipeline::run(*args),
    }
}
