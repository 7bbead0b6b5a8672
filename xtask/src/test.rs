//! `cargo xtask test`: runs what this machine can, and says what it cannot.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{
    cargo::{self, Workspace},
    tools,
};

pub fn run(sh: &Shell, arguments: &[String]) -> Result<()> {
    let mut missing = Vec::new();
    let mut features = None;
    if let Err(error) = tools::cuda(sh) {
        missing.push(format!("Built without the `cuda` feature: {error:#}"));
        features = Some("--no-default-features");
    }
    if let Err(error) = tools::ucx(sh) {
        missing.push(format!("No UCX: {error:#}"));
    }
    if let Err(error) = tools::h5py(sh) {
        missing.push(format!("No h5py: {error:#}"));
    }
    let dpdk = tools::has_dpdk(sh).then_some("--features=dpdk");
    if dpdk.is_none() {
        missing.push("No DPDK: its tests need Debian's libdpdk-dev and dpdk-dev.".into());
    }
    if !tools::has_gpu(sh) {
        missing
            .push("No GPU: `cargo xtask bundle` takes the GPU tests to a machine with one.".into());
    }

    let mut tally = Tally::default();
    let test = cmd!(sh, "cargo test --no-fail-fast {features...}");
    if arguments.is_empty() {
        tally.run(test.arg("--workspace").args(dpdk))?;
        loom(sh, &mut tally)?;
    } else {
        tally.run(test.args(arguments))?;
    }
    tally.print(&missing);
    ensure!(!tally.broken, "some tests failed or did not build");
    Ok(())
}

fn loom(sh: &Shell, tally: &mut Tally) -> Result<()> {
    let workspace = Workspace::load(sh)?;
    let packages = cargo::select(workspace.loom_crates());
    let target = workspace.target_directory.join("loom");
    let test =
        cmd!(sh, "cargo test {packages...} --no-default-features --lib --target-dir {target} loom");
    let before = tally.passed;
    tally.run(test.env("RUSTFLAGS", "--cfg loom"))?;
    if tally.passed == before {
        tally.failed.push("no loom test passed".into());
        tally.broken = true;
    }
    Ok(())
}

/// The outcomes that the test harnesses printed.
#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
    skipped: Vec<String>,
    /// Whether any command failed.
    broken: bool,
}

impl Tally {
    fn run(&mut self, test: Cmd) -> Result<()> {
        eprintln!("$ {test}");
        let mut child = Command::from(test).stdout(Stdio::piped()).spawn()?;
        let output = child.stdout.take().context("stdout is piped")?;
        for line in BufReader::new(output).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            println!("{line}");
            self.count(&line);
        }
        self.broken |= !child.wait()?.success();
        Ok(())
    }

    fn count(&mut self, line: &str) {
        let Some((name, outcome)) = line.strip_prefix("test ").and_then(|l| l.split_once(" ... "))
        else {
            return;
        };
        let name = name.trim_end();
        match outcome {
            "ok" => self.passed += 1,
            "FAILED" => self.failed.push(name.to_owned()),
            _ => {
                let reason = outcome.strip_prefix("ignored");
                self.skipped.extend(reason.map(|reason| format!("{name}{reason}")));
            }
        }
    }

    fn print(&self, missing: &[String]) {
        let (gpu, other): (Vec<_>, Vec<_>) =
            self.skipped.iter().partition(|name| name.contains("cuda::"));
        println!();
        if !gpu.is_empty() {
            println!("Not run: {} GPU tests (cuda::*)", gpu.len());
        }
        other.iter().for_each(|name| println!("Not run: {name}"));
        missing.iter().for_each(|reason| println!("{reason}"));
        self.failed.iter().for_each(|name| println!("Failed: {name}"));
        let (passed, failed, skipped) = (self.passed, self.failed.len(), self.skipped.len());
        println!("{passed} passed, {failed} failed, {skipped} skipped");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_the_outcomes_of_both_harnesses() {
        let mut tally = Tally::default();
        for line in [
            "test cpu::wraps   ... ok",
            "test cuda::wraps  ... ignored",
            "test veth ... ignored, needs root",
            "test torn ... FAILED",
            "test result: ok. 1 passed; 0 failed; 2 ignored",
        ] {
            tally.count(line);
        }
        assert_eq!(tally.passed, 1);
        assert_eq!(tally.failed, ["torn"]);
        assert_eq!(tally.skipped, ["cuda::wraps", "veth, needs root"]);
    }
}
