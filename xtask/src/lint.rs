//! `cargo xtask lint`: every check that runs no test. Warnings are errors.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use sentinel_build::Compiler;
use xshell::{Cmd, Shell, cmd};

use crate::{
    cargo::{self, Workspace},
    ptx, steps, tools, wheel,
};

#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    /// rustfmt
    Format,
    /// shellcheck on each script
    Shell,
    /// ruff and mypy on each Python file
    Python,
    /// cppcheck on each C file
    C,
    /// Clippy on all targets, with default features
    Clippy,
    /// Clippy on all targets, without the `cuda` feature
    ClippyCpu,
    /// Clippy on all targets, with the `dpdk` feature
    ClippyDpdk,
    /// Clippy on device code
    ClippyGpu,
    /// Clippy on the fuzz targets, which are a workspace of their own
    ClippyFuzz,
    /// rustdoc
    Doc,
    /// Build with the `cuda` feature, and assemble each PTX file
    Ptxas,
    /// Type-check for 64-bit Arm
    Aarch64,
}

pub fn run(sh: &Shell, chosen: &[Step]) -> Result<()> {
    tools::cuda(sh)?;
    steps::run_all(chosen, |step| match step {
        Step::Format => format(sh),
        Step::Shell => shell(sh),
        Step::Python => python(sh),
        Step::C => c(sh),
        Step::Clippy => Ok(clippy(sh, &["--workspace", "--all-targets", "--locked"]).run()?),
        Step::ClippyCpu => {
            Ok(clippy(sh, &["--workspace", "--all-targets", "--no-default-features"]).run()?)
        }
        Step::ClippyDpdk => {
            Ok(clippy(sh, &["--workspace", "--all-targets", "--features=dpdk"]).run()?)
        }
        Step::ClippyGpu => clippy_gpu(sh),
        Step::ClippyFuzz => clippy_fuzz(sh),
        Step::Doc => doc(sh),
        Step::Ptxas => ptxas(sh),
        Step::Aarch64 => aarch64(sh),
    })
}

fn format(sh: &Shell) -> Result<()> {
    // Unlike `cargo fmt`, this also finds files outside the workspace's modules.
    let sources = crate::files(sh, &["*.rs"])?;
    let rustfmt = cmd!(sh, "rustfmt --check --edition=2024 {sources...}");
    rustfmt.secret().quiet().run().context("run `cargo fmt`")
}

fn shell(sh: &Shell) -> Result<()> {
    let (shellcheck, scripts) =
        (tools::checker(sh, "shellcheck")?, crate::files(sh, &["*.sh", ".ci/run"])?);
    Ok(cmd!(sh, "{shellcheck} {scripts...}").run()?)
}

fn python(sh: &Shell) -> Result<()> {
    let (ruff, mypy) = (tools::checker(sh, "ruff")?, tools::checker(sh, "mypy")?);
    let files = &crate::files(sh, &["*.py", "*.pyi"])?;
    cmd!(sh, "{ruff} format --check {files...}").run()?;
    cmd!(sh, "{ruff} check {files...}").run()?;
    // `test-wheel` checks the stubs and their users. The package's tests have no annotations.
    let others = wheel::USERS.iter().chain(&["crates/sentinel-python/tests"]);
    let others = Vec::from_iter(others.map(|pattern| format!(":!{pattern}")));
    let patterns = Vec::from_iter(others.iter().map(String::as_str).chain(["*.py"]));
    let files = crate::files(sh, &patterns)?;
    Ok(cmd!(sh, "{mypy} {files...}").run()?)
}

fn c(sh: &Shell) -> Result<()> {
    let (cppcheck, files) = (tools::checker(sh, "cppcheck")?, crate::files(sh, &["*.c"])?);
    let flags = [
        "--quiet",
        "--error-exitcode=1",
        "--enable=warning,portability",
        "-Icrates/sentinel-capi/include",
    ];
    Ok(cmd!(sh, "{cppcheck} {flags...} {files...}").run()?)
}

fn clippy<'a>(sh: &'a Shell, selection: &[impl AsRef<std::ffi::OsStr>]) -> Cmd<'a> {
    cmd!(sh, "cargo clippy --keep-going {selection...} -- --deny=warnings")
}

fn clippy_gpu(sh: &Shell) -> Result<()> {
    let workspace = Workspace::load(sh)?;
    let mut selection = cargo::select(workspace.handler_crates());
    selection.push("--lib".into());
    let clippy = clippy(sh, &selection);
    eprintln!("$ {clippy}");
    let mut clippy = Command::from(clippy);
    let cache = workspace.target_directory.join(sentinel_build::CACHE_FOLDER);
    let rust_src = sh.var_os("SENTINEL_RUST_SRC").map(Into::into);
    Compiler::new(Compiler::OLDEST_SM, rust_src)?.configure(&mut clippy, &cache, &[])?;
    ensure!(clippy.status()?.success(), "clippy failed on device code");
    Ok(())
}

fn clippy_fuzz(sh: &Shell) -> Result<()> {
    // The same versions of dependencies as the workspace.
    sh.copy_file("Cargo.lock", "fuzz")?;
    let clippy = clippy(sh, &["--manifest-path=fuzz/Cargo.toml"]);
    Ok(clippy.env("CARGO_TARGET_DIR", Workspace::load(sh)?.target_directory).run()?)
}

fn doc(sh: &Shell) -> Result<()> {
    let doc = cmd!(sh, "cargo doc --workspace --lib --no-deps --keep-going");
    Ok(doc.env("RUSTDOCFLAGS", "--deny=warnings").run()?)
}

fn ptxas(sh: &Shell) -> Result<()> {
    let ptxas = tools::ptxas(sh)?;
    for file in ptx::build(sh)? {
        // The oldest GPU that CUDA 13 assembles for, and the one that the bus is tuned on.
        for gpu in ["sm_75", "sm_90"] {
            cmd!(sh, "{ptxas} --warning-as-error --gpu-name={gpu} {file} -o /dev/null").run()?;
        }
    }
    Ok(())
}

fn aarch64(sh: &Shell) -> Result<()> {
    let target = "aarch64-unknown-linux-gnu";
    ensure!(
        tools::is_installed(sh, "aarch64-linux-gnu-gcc"),
        "install aarch64-linux-gnu-gcc (Debian: gcc-aarch64-linux-gnu) for dependencies' build scripts"
    );
    // The PTX is the same for every host.
    let mut check =
        cmd!(sh, "cargo check --workspace --target={target}").env("SENTINEL_SKIP_PTX", "1");
    if cmd!(sh, "rustup target add {target}").run().is_err() {
        check = check.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1");
        if let Some(library) = sh.var_os("SENTINEL_RUST_SRC") {
            check = check.env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        }
    }
    Ok(check.run()?)
}
