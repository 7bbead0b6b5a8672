//! `cargo xtask demo`: the bus, then the whole image pipeline on loopback.

use std::{
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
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
    cmd!(sh, "{sentinel} hello --backend {backend}").run()?;
    println!();
    pipeline(sh, &sentinel, backend)
}

/// Packets in a capture file become images, which a second process receives over UCX and checks.
fn pipeline(sh: &Shell, sentinel: &Path, backend: &str) -> Result<()> {
    tools::ucx(sh).context("the rest of the demo needs UCX")?;
    sh.set_var("UCX_NET_DEVICES", "lo");
    let scratch = tempfile::tempdir()?;
    let capture = scratch.path().join("demo.pcap");
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();

    cmd!(sh, "{sentinel} source --pcap {capture} --batches 4").run()?;
    let producer = cmd!(
        sh,
        "{sentinel} pipeline --backend {backend} --pcap {capture} --stage egress --listen {address}"
    );
    eprintln!("\n$ {producer} &");
    // Its summary is held back, so that the two processes' lines do not mix.
    let mut producer = Command::from(producer).stdout(Stdio::piped()).spawn()?;
    let received =
        cmd!(sh, "{sentinel} receive --backend {backend} --connect {address} --validate").run();
    if received.is_err() {
        producer.kill()?;
    }
    let produced = producer.wait_with_output()?;
    println!("\nThe pipeline:\n{}", String::from_utf8_lossy(&produced.stdout));
    received?;
    ensure!(produced.status.success(), "the pipeline failed");
    Ok(())
}
