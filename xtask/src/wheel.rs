//! `cargo xtask wheel`: the Python package, and its tests as it is once installed.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cargo, cargo::Workspace, tools};

const PACKAGE: &str = "crates/sentinel-python";
const EXAMPLE: &str = "crates/examples/python";
const FIELDS: &str = "tests/python";
/// The files that mypy can check only beside the installed modules.
pub const USERS: [&str; 2] = ["crates/examples/python/*.py", "benches/python_rows.py"];

pub fn build(sh: &Shell) -> Result<()> {
    tools::cuda(sh)?;
    let wheels = Workspace::load(sh)?.target_directory.join("wheels");
    maturin(sh, &tools::checker(sh, "maturin")?, "release", &wheels)
}

fn maturin(sh: &Shell, maturin: &Path, profile: &str, wheels: &Path) -> Result<()> {
    let _in_package = sh.push_dir(PACKAGE);
    Ok(cmd!(sh, "{maturin} build --locked --profile={profile} --out {wheels}").run()?)
}

/// Installs the package and two other modules in a new environment, and checks them from there.
pub fn test(sh: &Shell) -> Result<()> {
    tools::cuda(sh)?;
    tools::ucx(sh)?;
    let (tools, scratch, root) = (tools::python(sh)?, tempfile::tempdir()?, crate::root());
    let (outside, path) = (scratch.path(), env::var_os("PATH").unwrap_or_default());
    let python = outside.join("venv/bin/python");
    cmd!(sh, "{tools}/python -m venv --system-site-packages --without-pip {outside}/venv").run()?;

    // With one interpreter for all three modules, PyO3 is built once.
    let path = [outside.join("venv/bin"), tools.clone()].into_iter().chain(env::split_paths(&path));
    sh.set_var("PATH", env::join_paths(path)?);
    maturin(sh, &tools.join("maturin"), "dev", outside)?;
    let install = || cmd!(sh, "{python} -m pip install --quiet --no-index");
    install().arg("--find-links").arg(outside).arg("sentinel-gpu").run()?;
    install()
        .args(["--no-build-isolation", "--config-settings=build-args=--profile=dev"])
        .args([EXAMPLE, FIELDS].map(|project| root.join(project)))
        .run()?;
    // Naming the package too gives the dependencies the features that they were just built with.
    let build = cmd!(sh, "cargo build --bins --package=sentinel-cli --package=sentinel-python");
    let mut built = cargo::artifacts(build)?;
    let program = built.find_map(|artifact| artifact.executable).context("no program was built")?;

    let users = crate::files(sh, &USERS)?;
    cmd!(sh, "{python} -m mypy {users...}").run()?;
    let _outside = sh.push_dir(outside);
    cmd!(sh, "{python} -m mypy.stubtest --ignore-disjoint-bases sentinel_gpu activations")
        .arg("--allowlist")
        .arg(root.join(PACKAGE).join("tests/stubtest.txt"))
        .run()?;
    let tests = root.join(PACKAGE).join("tests");
    let pytest = cmd!(sh, "{python} -B -m pytest --quiet -rs -p no:cacheprovider {tests}");
    Ok(pytest.env("SENTINEL_PROGRAM", program).run()?)
}
