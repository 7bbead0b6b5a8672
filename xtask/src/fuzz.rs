//! `cargo xtask fuzz`: runs each fuzz target from nothing, with a fixed seed.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::Workspace;

/// The coverage that libFuzzer steers by, which a stable compiler can add.
const RUSTFLAGS: &str = "--cfg fuzzing -Copt-level=1 -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

pub fn run(sh: &Shell, seconds: u32) -> Result<()> {
    // The same versions of dependencies as the workspace.
    sh.copy_file("Cargo.lock", "fuzz")?;
    let folder = Workspace::load(sh)?.target_directory.join("fuzz");
    let limit = format!("-max_total_time={seconds}");
    let crashes = format!("-artifact_prefix={}/", folder.display());
    for target in ["ingest", "egress"] {
        // Naming the host keeps the flags from build scripts.
        let run = cmd!(
            sh,
            "cargo run --manifest-path=fuzz/Cargo.toml --target=host-tuple --bin={target}"
        );
        let run = run.env("RUSTFLAGS", RUSTFLAGS).env("CARGO_TARGET_DIR", &folder);
        run.args([
            "--",
            "-seed=1",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
            "-len_control=10",
            "-timeout=20",
            &limit,
            &crashes,
        ])
        .run()?;
    }
    Ok(())
}
