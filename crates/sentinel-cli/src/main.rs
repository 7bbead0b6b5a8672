//! The `sentinel` program.

#[macro_use]
mod log;

mod backend;
mod bench;
mod doctor;
mod dpdk;
mod egress;
mod format;
mod hello;
mod invocation;
mod pipeline;
mod settings;
mod signals;
mod source;
mod store;
mod watch;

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

fn main() -> ExitCode {
    // SAFETY: this is the only thread so far.
    #[allow(unsafe_code)]
    unsafe {
        egress::set_ucx_defaults();
    }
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
