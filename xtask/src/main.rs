//! The way in to every chore: `cargo xtask --help`.

mod bench;
mod bundle;
mod cargo;
mod demo;
mod figures;
mod fuzz;
mod lint;
mod packages;
mod ptx;
mod steps;
mod test;
mod tools;
mod wheel;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

/// Sentinel's chores. Each installs what it needs under target/tools.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the bus and the image pipeline, on the GPU if there is one
    Demo,
    /// Run every test that this machine can, and list the rest
    Test {
        /// Passed to `cargo test` in place of `--workspace`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Leave the Python package in target/wheels
    Wheel,
    /// Install the Python package outside the checkout, and run pytest and mypy on it
    TestWheel,
    /// Run the fuzz targets
    Fuzz {
        /// For how long each runs
        #[arg(default_value_t = 20)]
        seconds: u32,
    },
    /// Run the benchmarks
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed to the benchmark program: try --help
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Leave each handler crate's PTX in target/ptx, and report its registers and spills
    BuildPtx,
    /// Gather programs and tests for a GPU machine that has no Rust
    Bundle(bundle::Options),
    /// Fill in the manual's chart and tables from docs/benchmarks.json
    #[command(alias = "chart")]
    Figures,
    /// Run the static checks
    Lint {
        /// All of them by default
        steps: Vec<lint::Step>,
    },
    /// Use Sentinel from outside the checkout: through git, `cargo install` and packages
    Packages {
        /// All of them by default
        steps: Vec<packages::Step>,
    },
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(root());
    match task {
        Task::Demo => demo::run(sh),
        Task::Test { arguments } => test::run(sh, &arguments),
        Task::Wheel => wheel::build(sh),
        Task::TestWheel => wheel::test(sh),
        Task::Fuzz { seconds } => fuzz::run(sh, seconds),
        Task::Bench { arguments } => bench::run(sh, &arguments),
        Task::BuildPtx => ptx::run(sh),
        Task::Bundle(options) => bundle::run(sh, &options),
        Task::Figures => figures::run(sh),
        Task::Lint { steps } => lint::run(sh, &steps),
        Task::Packages { steps } => packages::run(sh, &steps),
    }
}

/// The top of the checkout.
fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is a folder of the workspace")
}

/// The files of the working tree that match a pattern, committed or not.
fn files(sh: &Shell, patterns: &[&str]) -> Result<Vec<String>> {
    let list =
        cmd!(sh, "git ls-files -z --cached --others --exclude-standard -- {patterns...}").read()?;
    let present = list.split_terminator('\0').filter(|file| sh.path_exists(file));
    Ok(present.map(str::to_owned).collect())
}
