//! `cargo xtask bundle`: a folder that runs on a GPU machine with no Rust and no network.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    cargo::{self, Artifact, Workspace},
    tools,
};

const SCRIPT: &str = include_str!("../bundle.sh");

/// UCX's core, and its transports for CUDA, shared memory and RDMA. RDMA uses the machine's own
/// libibverbs, which has to match its kernel driver.
const UCX_LIBRARIES: [&str; 11] = [
    "libcudart.so.13",
    "libucm.so.0",
    "libucp.so.0",
    "libucs.so.0",
    "libuct.so.0",
    "ucx/libucm_cuda.so.0",
    "ucx/libuct_cma.so.0",
    "ucx/libuct_cuda.so.0",
    "ucx/libuct_ib.so.0",
    "ucx/libuct_ib_mlx5.so.0",
    "ucx/libuct_rdmacm.so.0",
];

/// Vulkan's loader and what NVIDIA's Vulkan driver needs, for rings in GPU memory. Servers often lack them.
const VULKAN_LIBRARIES: [&str; 3] = ["libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0"];

#[derive(clap::Args)]
pub struct Options {
    /// The folder to make, or an earlier bundle to replace [default: target/bundle]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Bundle only this package; may be repeated
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
    /// The cargo profile
    #[arg(long, default_value = "release")]
    profile: String,
    /// Leave out the UCX libraries
    #[arg(long)]
    no_ucx: bool,
    /// Build with DPDK, and bring the system's copy: its libraries, virtual devices and dpdk-testpmd
    #[arg(long)]
    dpdk: bool,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let workspace = Workspace::load(sh)?;
    let out = match &options.out {
        Some(out) => std::path::absolute(out)?,
        None => workspace.target_directory.join("bundle"),
    };
    ensure!(
        is_replaceable(&out),
        "{} holds something other than a bundle; choose another --out",
        out.display()
    );
    tools::cuda(sh)?;
    let mut files = Vec::new();
    for artifact in build(sh, &workspace, options)? {
        if let Some(package) = workspace.packages.iter().find(|p| p.id == artifact.package_id) {
            files.extend(place(sh, &package.name, artifact)?);
        }
    }
    let vulkan = tools::vulkan_libraries(sh)?;
    files.extend(VULKAN_LIBRARIES.map(|name| (vulkan.join(name), Path::new("lib").join(name))));
    if !options.no_ucx {
        let ucx = tools::ucx_libraries(sh)?;
        files.extend(UCX_LIBRARIES.map(|name| (ucx.join(name), Path::new("lib").join(name))));
    }
    if options.dpdk {
        files.extend(dpdk_files(sh)?);
    }

    for folder in ["bin", "lib", "tests"] {
        sh.remove_path(out.join(folder))?;
    }
    sh.write_file(out.join("run"), SCRIPT)?;
    fs::set_permissions(out.join("run"), Permissions::from_mode(0o755))?;
    let mut bytes = 0;
    for (source, name) in files {
        let copy = out.join(name);
        sh.create_dir(copy.parent().unwrap_or(&out))?;
        cmd!(sh, "strip {source} -o {copy}").quiet().run()?;
        bytes += copy.metadata()?.len();
    }
    let (out, size) = (out.display(), bytes as f64 / f64::from(1 << 20));
    println!("Copy {out} ({size:.1} MiB) to the GPU machine and start its `run` script.");
    Ok(())
}

/// Each file of DPDK that the tests and benchmarks load, and its name in the bundle.
fn dpdk_files(sh: &Shell) -> Result<Vec<(PathBuf, PathBuf)>> {
    const GLIBC: [&str; 2] = ["libc.so.6", "libm.so.6"];
    let testpmd = PathBuf::from(cmd!(sh, "which dpdk-testpmd").read()?);
    let folder = PathBuf::from(cmd!(sh, "pkg-config --variable=libdir libdpdk").read()?);
    let mut files = vec![(testpmd, PathBuf::from("bin/dpdk-testpmd"))];
    for driver in ["mempool_ring", "net_memif", "net_pcap", "net_ring"] {
        let file = folder.join(format!("librte_{driver}.so")).canonicalize()?;
        // Programs that link it name it without its minor version.
        let name = Path::new("lib/dpdk").join(file.file_stem().unwrap_or_default());
        files.push((file, name));
    }
    let programs = files.iter().map(|(file, _)| file);
    for line in cmd!(sh, "ldd {programs...}").read()?.lines() {
        if let [name, "=>", path, _] = line.split_whitespace().collect::<Vec<_>>()[..]
            && !GLIBC.contains(&name)
        {
            files.push((path.into(), Path::new("lib/dpdk").join(name)));
        }
    }
    files.sort_by(|a, b| a.1.cmp(&b.1));
    files.dedup_by(|a, b| a.1 == b.1);
    Ok(files)
}

/// Whether `out` is absent, empty, or a bundle.
fn is_replaceable(out: &Path) -> bool {
    let heading = |script: &str| script.lines().nth(1).map(str::to_owned);
    fs::read_dir(out).map_or(true, |mut entries| entries.next().is_none())
        || fs::read_to_string(out.join("run")).is_ok_and(|old| heading(&old) == heading(SCRIPT))
}

fn build(
    sh: &Shell,
    workspace: &Workspace,
    options: &Options,
) -> Result<impl Iterator<Item = Artifact> + use<>> {
    let mut names = options.packages.clone();
    if names.is_empty() {
        let packages = workspace.packages.iter().filter(|package| !package.is_for_python());
        names.extend(packages.map(|package| package.name.clone()));
        names.retain(|name| name != "xtask" && name != "sentinel-build");
    }
    // A GPU test decides at run time whether it can run, so it is never a unit test.
    let tests = workspace
        .packages
        .iter()
        .filter(|package| names.contains(&package.name))
        .flat_map(|package| &package.targets)
        .filter(|target| target.is("test") && (options.dpdk || target.name != "dpdk"))
        .map(|target| format!("--test={}", target.name));
    let (profile, packages) =
        (&options.profile, names.iter().map(|name| format!("--package={name}")));
    let dpdk = options.dpdk.then_some("--features=dpdk");
    cargo::artifacts(cmd!(
        sh,
        "cargo build --profile={profile} {packages...} {dpdk...} --bins --examples {tests...}"
    ))
}

/// The artifact's file and its name in the bundle, if it belongs there.
fn place(sh: &Shell, package: &str, artifact: Artifact) -> Result<Option<(PathBuf, PathBuf)>> {
    let name = &artifact.target.name;
    let (file, name) = match artifact.executable {
        Some(test) if artifact.profile.test => {
            let gpu_tests = cmd!(sh, "{test} --list cuda::").read()?;
            if !gpu_tests.contains("cuda::") {
                return Ok(None);
            }
            (test, format!("tests/{package}.{name}"))
        }
        Some(program) => (program, format!("bin/{name}")),
        None if artifact.target.is("cdylib") => {
            let is_shared = |file: &PathBuf| file.extension().is_some_and(|end| end == "so");
            let library = artifact.filenames.into_iter().find(is_shared);
            return Ok(library.map(|file| (file, format!("lib/lib{name}.so").into())));
        }
        None => return Ok(None),
    };
    Ok(Some((file, name.into())))
}
