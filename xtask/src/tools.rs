//! Finds or installs what the build needs beyond cargo, and points the shell at it. What the machine
//! lacks comes from conda-forge and goes under target/tools.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const CUDA: &str = "cuda-version=13.0";

pub fn has_gpu(sh: &Shell) -> bool {
    Path::new("/dev/nvidiactl").exists() || cmd!(sh, "nvidia-smi -L").output().is_ok()
}

/// Prepares to build the `cuda` feature, which needs the source of `core`.
pub fn cuda(sh: &Shell) -> Result<()> {
    let library = "lib/rustlib/src/rust/library";
    let sysroot = PathBuf::from(cmd!(sh, "rustc --print=sysroot").read()?);
    if sh.var_os("SENTINEL_RUST_SRC").is_some()
        || sysroot.join(library).exists()
        || cmd!(sh, "rustup component add rust-src").run().is_ok()
    {
        return Ok(());
    }
    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let prefix = conda(sh, "rust-src", &[&format!("rust-src={version}")])?;
    sh.set_var("SENTINEL_RUST_SRC", prefix.join(library));
    Ok(())
}

/// Whether the system has DPDK's headers. conda-forge has none.
pub fn has_dpdk(sh: &Shell) -> bool {
    cmd!(sh, "pkg-config --exists libdpdk").quiet().run().is_ok()
}

/// Makes UCX loadable, unless the user has named a copy.
pub fn ucx(sh: &Shell) -> Result<()> {
    if sh.var_os("SENTINEL_UCX_LIBRARY").is_none() {
        sh.set_var("SENTINEL_UCX_LIBRARY", ucx_libraries(sh)?.join("libucp.so.0"));
    }
    Ok(())
}

/// The folder of our own copy of UCX. Its memory hooks link the CUDA runtime.
pub fn ucx_libraries(sh: &Shell) -> Result<PathBuf> {
    Ok(conda(sh, "ucx", &["ucx=1.22", "cuda-cudart", CUDA])?.join("lib"))
}

pub fn vulkan_libraries(sh: &Shell) -> Result<PathBuf> {
    Ok(conda(sh, "vulkan", &["libvulkan-loader", "libegl"])?.join("lib"))
}

/// Names a Python that can judge HDF5 files, unless the user has named one.
pub fn h5py(sh: &Shell) -> Result<()> {
    if sh.var_os("SENTINEL_PYTHON").is_none() {
        let prefix = conda(sh, "h5py", &["h5py", "hdf5plugin", "numpy", "nomkl"])?;
        sh.set_var("SENTINEL_PYTHON", prefix.join("bin/python"));
    }
    Ok(())
}

/// The programs' folder of a Python that can build and check the wheel.
pub fn python(sh: &Shell) -> Result<PathBuf> {
    let packages =
        ["python=3.12", "pip", "maturin", "mypy", "pytest", "pytorch-cpu", "nomkl", "numpy"];
    Ok(conda(sh, "python", &packages)?.join("bin"))
}

pub fn ptxas(sh: &Shell) -> Result<PathBuf> {
    program(sh, "ptxas", &["cuda-nvcc-tools", CUDA])
}

/// A program whose package has its name.
pub fn checker(sh: &Shell, name: &str) -> Result<PathBuf> {
    program(sh, name, &[name])
}

fn program(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    if is_installed(sh, name) {
        return Ok(name.into());
    }
    Ok(conda(sh, name, packages)?.join("bin").join(name))
}

pub fn is_installed(sh: &Shell, program: &str) -> bool {
    cmd!(sh, "{program} --version").output().is_ok()
}

/// Installs these packages, once, and returns their prefix.
fn conda(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = folder(name);
    // Written last, so an interrupted installation is done again.
    let record = prefix.join("installed");
    let wanted = packages.join(" ");
    if sh.read_file(&record).is_ok_and(|installed| installed == wanted) {
        return Ok(prefix);
    }
    ensure!(
        is_installed(sh, "micromamba"),
        "install micromamba, which xtask uses to fetch {}",
        packages[0]
    );
    sh.remove_path(&prefix)?;
    let options = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"];
    cmd!(sh, "micromamba create {options...} --prefix {prefix} {packages...}").run()?;
    sh.write_file(record, wanted)?;
    Ok(prefix)
}

fn folder(name: &str) -> PathBuf {
    crate::root().join("target/tools").join(name)
}
