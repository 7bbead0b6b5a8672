//! Compiles `host.c` against the library, and runs each of its scenarios on each backend.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, fs};

use libtest_mimic::{Arguments, Failed, Trial};
use sentinel_host::Backend;

const SCENARIOS: &[&str] = &[
    "without_a_bus",
    "bad_settings",
    "stock_opcodes",
    "failures_are_counted",
    "submit_before_launch",
    "many_commands",
    "timeouts",
    "shutdown_opcode",
    "shutdown_drains",
    "other_threads",
    "pinning",
    "beside_other_calls",
    "exit_while_running",
    "forked_child",
    "device_reset",
];

/// A library that is beside this program, as cargo leaves it, or in a bundle's `lib`.
fn library(name: &str) -> Option<PathBuf> {
    let folder = env::current_exe().ok()?.parent()?.to_owned();
    [folder.join(name), folder.join("../lib").join(name)].into_iter().find(|path| path.exists())
}

fn succeeds(command: &mut Command) -> Result<(), Failed> {
    let output = command.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    match output.status.success() {
        true => Ok(()),
        false => Err(format!("{command:?} ended with {}:\n{errors}", output.status).into()),
    }
}

/// Builds the program with `compiler` and runs one scenario.
fn run(compiler: &[&str], library: &Path, backend: Backend, scenario: &str) -> Result<(), Failed> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("host.c"), include_str!("host.c"))?;
    fs::write(folder.path().join("sentinel_comm.h"), include_str!("../include/sentinel_comm.h"))?;
    succeeds(
        Command::new(compiler[0])
            .current_dir(&folder)
            .args(&compiler[1..])
            .args([
                "-Wall",
                "-Wextra",
                "-Wconversion",
                "-Werror",
                "-pthread",
                "host.c",
                "-ldl",
                "-o",
                "host",
            ])
            .args(["-x", "none"])
            .arg(library)
            .arg("-lm"),
    )?;
    succeeds(
        Command::new("timeout")
            .arg("60")
            .arg(folder.path().join("host"))
            .arg(scenario)
            .env("SENTINEL_BACKEND", backend.to_string()),
    )
}

fn main() {
    const C: &[&str] = &["cc", "-std=c11"];
    const CPP: &[&str] = &["c++", "-x", "c++", "-std=c++17"];
    let shared: Arc<Path> =
        library("libsentinel_comm.so").expect("the library has been built").into();
    let archive: Option<Arc<Path>> = library("libsentinel_comm.a").map(Into::into);

    let mut trials = Vec::new();
    for backend in [Backend::Cpu, Backend::Cuda] {
        let has_device = backend.describe(0).is_ok();
        let mut add = |name: &str, compiler, library: Option<Arc<Path>>, scenario| {
            let can_run = has_device && library.is_some();
            let test = move || run(compiler, &library.ok_or("no such library")?, backend, scenario);
            trials.push(
                Trial::test(format!("{backend}::capi::{name}"), test).with_ignored_flag(!can_run),
            );
        };
        for scenario in SCENARIOS {
            add(scenario, C, Some(Arc::clone(&shared)), scenario);
        }
        add("from_cpp", CPP, Some(Arc::clone(&shared)), "stock_opcodes");
        add("linked_statically", C, archive.clone(), "stock_opcodes");
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
