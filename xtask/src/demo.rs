//! `cargo xtask demo`: the bus, then the whole image pipeline on loopback.

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cargo, tools};

pub fn run(sh: &Shell) -> Result<()> {
    let mut build = cmd!(sh, "cargo build --release --package=sentinel-cli");
    let (backend, verdict) = if tools::has_gpu(sh) {
        tools::cuda(sh)?;
        ("cuda", "Running on the GPU.")
    } else {
        build = build.arg("--no-default-features");
        ("cpu", "No GPU found: running on the CPU backend.")
    };
    let sentinel = cargo::artifacts(build)?.find_map(|artifact| artifact.executable);
    let sentinel = sentinel.context("cargo built no program")?;

    println!("\n{verdict}\n");
    Ok(cmd!(sh, "{sentinel} hello --backend {backend}").run()?)
}
