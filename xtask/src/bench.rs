//! `cargo xtask bench`: every benchmark, on the GPU if there is one.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cargo, tools};

pub fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    // Some rows have `sentinel` as their second process.
    let mut build =
        cmd!(sh, "cargo build --release --package=sentinel-benches --package=sentinel-cli");
    if tools::has_gpu(sh) {
        tools::cuda(sh)?;
    } else {
        build = build.arg("--no-default-features");
    }
    if tools::has_dpdk(sh) {
        build = build.arg("--features=dpdk");
    } else {
        eprintln!("No DPDK: leaving out its row");
    }
    tools::ucx(sh)?;
    tools::h5py(sh)?;
    let mut programs = cargo::artifacts(build)?.filter_map(|artifact| artifact.executable);
    let benches = programs.find(|program| program.ends_with("sentinel-benches"));
    let benches = benches.context("cargo built no program")?;
    Ok(cmd!(sh, "{benches} {arguments...}").run()?)
}
