//! The build script's conversation with cargo.

use std::{
    env,
    ffi::OsString,
    fs,
    os::unix::process::parent_id,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{Error, Result},
    target::CACHE_FOLDER,
};

fn given(variable: &str) -> String {
    env::var(variable).unwrap_or_else(|_| panic!("{variable} is unset: call this from build.rs"))
}

pub(crate) fn package() -> String {
    given("CARGO_PKG_NAME")
}

pub(crate) fn package_dir() -> PathBuf {
    given("CARGO_MANIFEST_DIR").into()
}

pub(crate) fn target() -> String {
    given("TARGET")
}

pub(crate) fn out_dir() -> PathBuf {
    given("OUT_DIR").into()
}

pub(crate) fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// Where the cargo that runs this script was started.
pub(crate) fn cargo_dir() -> Option<PathBuf> {
    fs::read_link(format!("/proc/{}/cwd", parent_id())).ok()
}

/// The arguments of that cargo.
pub(crate) fn cargo_arguments() -> String {
    fs::read_to_string(format!("/proc/{}/cmdline", parent_id())).unwrap_or_default()
}

pub(crate) fn features() -> Vec<String> {
    let features = given("CARGO_CFG_FEATURE");
    features.split_terminator(',').map(str::to_owned).collect()
}

/// The `--cfg` options of the host build.
pub(crate) fn cfg_flags() -> Vec<String> {
    given("CARGO_ENCODED_RUSTFLAGS")
        .replace("--cfg\x1f", "--cfg=")
        .split('\x1f')
        .filter(|flag| flag.starts_with("--cfg="))
        .map(str::to_owned)
        .collect()
}

/// Where all handler crates and profiles of one target folder keep their GPU builds, so that `core`
/// and common dependencies are compiled once.
pub(crate) fn cache_dir() -> PathBuf {
    // OUT_DIR is below <target>/<profile>/build.
    let out_dir = out_dir();
    let build = out_dir.ancestors().find(|dir| dir.ends_with("build"));
    let target = build.and_then(|build| build.ancestors().nth(2));
    target.unwrap_or(&out_dir).join(CACHE_FOLDER)
}

/// Runs the script again when this file changes.
pub(crate) fn watch(path: impl AsRef<Path>) {
    println!("cargo::rerun-if-changed={}", path.as_ref().display());
}

pub(crate) fn setting(variable: &str) -> Option<OsString> {
    println!("cargo::rerun-if-env-changed={variable}");
    env::var_os(variable).filter(|value| !value.is_empty())
}

/// The folder that the user named in this variable.
pub(crate) fn folder(variable: &'static str) -> Result<Option<PathBuf>> {
    match setting(variable).map(PathBuf::from) {
        Some(path) if path.is_relative() => Err(Error::RelativePath(variable)),
        path => Ok(path),
    }
}

pub(crate) fn wants_ptx() -> bool {
    // sentinel-kernel's build script passes on whether the CUDA backend is part of this build.
    let cpu_only = env::var("DEP_SENTINEL_KERNEL_PTX").is_ok_and(|wanted| wanted == "false");
    let skipped = setting("SENTINEL_SKIP_PTX").is_some_and(|value| value != "0");
    !cpu_only && !skipped && setting("DOCS_RS").is_none()
}

pub(crate) fn warn(message: &str) {
    println!("cargo::warning={message}");
}

pub(crate) fn fail(error: &Error) {
    for line in error.to_string().lines() {
        println!("cargo::error={line}");
    }
}

/// Items that fail the host build with `report`, unless it fails by itself.
///
/// Most mistakes break both builds, and the host's compiler reports them in the form that editors
/// understand. A generic constant is evaluated only for code generation, after all checks.
pub(crate) fn fail_after_host(report: &str) -> String {
    let first = report.lines().find(|line| line.starts_with("error"));
    warn(&format!("the GPU build failed: {}", first.unwrap_or_default()));
    // A missing file counts as changed, so the failure is never cached.
    watch(out_dir().join("retry"));
    let message = format!("this crate compiles for the host but not for the GPU:\n\n{report}");
    format!(
        "const _: () = {{\n\
         const REPORT: &str =\n{message:?};\n\
         fn gpu_build<const OK: bool>() {{ const {{ ::core::assert!(OK, \"{{}}\", REPORT) }} }}\n\
         #[used]\n\
         static GPU_BUILD: fn() = gpu_build::<false>;\n\
         }};\n"
    )
}
