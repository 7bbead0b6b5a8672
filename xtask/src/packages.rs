//! `cargo xtask packages`: uses a copy of the working tree as a stranger would, in a temporary folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::{
    cargo::{self, Workspace},
    steps, tools,
};

const STARTER: &str = "crates/examples/starter";
/// The manual's way to a field type of one's own.
const OWN_POD: &str = "use sentinel_kernel::{Pod, Zeroable};
#[derive(Clone, Copy, Pod, Zeroable)] #[repr(C)] pub struct Range(pub f32, pub f32);";

#[derive(Clone, Copy, ValueEnum)]
pub enum Step {
    /// The starter project with git dependencies, on the CPU backend and without rust-src
    Git,
    /// A handler that panics on the CPU backend, in a program with `panic = "abort"`
    Abort,
    /// The starter with the `cuda` feature, from vendored sources and with no network
    Vendored,
    /// `cargo install --git`
    Install,
    /// `cargo package` of what is published, and the starter project built from those packages
    Package,
}

pub fn run(sh: &Shell, chosen: &[Step]) -> Result<()> {
    tools::cuda(sh)?;
    let scratch = tempfile::tempdir()?;
    let outside = Outside::new(sh, scratch.path())?;
    steps::run_all(chosen, |step| match step {
        Step::Git => outside.git(),
        Step::Abort => outside.abort(),
        Step::Vendored => outside.vendored(),
        Step::Install => outside.install(),
        Step::Package => outside.package(),
    })
}

struct Outside<'a> {
    sh: &'a Shell,
    dir: &'a Path,
    repository: PathBuf,
}

impl<'a> Outside<'a> {
    /// Commits the working tree to a new repository, and moves the shell out of the checkout.
    fn new(sh: &'a Shell, dir: &'a Path) -> Result<Self> {
        let repository = dir.join("sentinel");
        for file in crate::files(sh, &[])? {
            sh.write_file(repository.join(&file), sh.read_binary_file(&file)?)?;
        }
        sh.change_dir(&repository);
        let author = ["-c", "user.name=xtask", "-c", "user.email=", "-c", "commit.gpgsign=false"];
        cmd!(sh, "git init --quiet").run()?;
        cmd!(sh, "git add .").run()?;
        cmd!(sh, "git {author...} commit --quiet --message=Snapshot").run()?;
        sh.change_dir(dir);
        // One target folder and one cheap profile, so that the steps share their dependencies.
        sh.set_var("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
        sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
        sh.set_var("CARGO_TARGET_DIR", dir.join("target"));
        Ok(Self { sh, dir, repository })
    }

    fn git(&self) -> Result<()> {
        let _in_project = self.starter("git", &self.git_source())?;
        let run = cmd!(self.sh, "cargo run --no-default-features");
        check_starter(run.env("SENTINEL_RUST_SRC", "/nowhere"))
    }

    fn abort(&self) -> Result<()> {
        let sh = self.sh;
        let _in_project = self.starter("abort", &self.git_source())?;
        let source = sh.read_file("src/lib.rs")?;
        sh.write_file(
            "src/lib.rs",
            source.replace("self.low <= self.high", "[true; 3][lanes.count()]"),
        )?;
        let run =
            cmd!(sh, "cargo run --no-default-features").env("CARGO_PROFILE_DEV_PANIC", "abort");
        let report = run.ignore_status().read_stderr()?;
        ensure!(
            report.contains("the len is 3 but the index is 256"),
            "no panic message in:\n{report}"
        );
        Ok(())
    }

    fn vendored(&self) -> Result<()> {
        let sh = self.sh;
        let _in_project = self.starter("vendored", &self.git_source())?;
        sh.write_file(".cargo/config.toml", cmd!(sh, "cargo vendor").ignore_stderr().read()?)?;
        let _no_registry = sh.push_env("CARGO_HOME", self.dir.join("empty"));
        let _offline = sh.push_env("CARGO_NET_OFFLINE", "true");
        self.run_with_ptx()
    }

    fn install(&self) -> Result<()> {
        let (sh, url, prefix) = (self.sh, self.url(), self.dir.join("installed"));
        cmd!(sh, "cargo install --git {url} --root {prefix} --debug --locked sentinel-cli")
            .run()?;
        Ok(cmd!(sh, "{prefix}/bin/sentinel hello --backend cpu").run()?)
    }

    fn package(&self) -> Result<()> {
        let sh = self.sh;
        let in_repository = sh.push_dir(&self.repository);
        let published = cargo::select(Workspace::load(sh)?.published());
        cmd!(sh, "cargo package {published...} --no-metadata").run()?;
        drop(in_repository);

        // Nothing is published, so the packages stand in for the registry through `[patch]`.
        let unpacked = sh.create_dir(self.dir.join("unpacked"))?;
        let mut patches = "\n[patch.crates-io]\n".to_owned();
        for file in sh.read_dir(self.dir.join("target/package"))? {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if let Some(folder) = name.strip_suffix(".crate") {
                cmd!(sh, "tar --extract --file {file} --directory {unpacked}").quiet().run()?;
                let (package, _version) = folder.rsplit_once('-').context("no version")?;
                patches += &format!("{package}.path = {:?}\n", unpacked.join(folder));
            }
        }
        let _in_project = self.starter("packaged", "registry = \"crates-io\"")?;
        sh.write_file("Cargo.toml", sh.read_file("Cargo.toml")? + &patches)?;
        self.run_with_ptx()
    }

    /// Runs the current project in a build that holds its PTX.
    fn run_with_ptx(&self) -> Result<()> {
        let sh = self.sh;
        let run = cmd!(sh, "cargo run");
        check_starter(run.env("SENTINEL_PTX_OUT", sh.current_dir()))?;
        ensure!(sh.read_file("starter.ptx")?.contains(".entry"), "the PTX has no kernel");
        Ok(())
    }

    /// Copies the starter project with `source` in place of each `path`, and enters it.
    fn starter(&self, name: &str, source: &str) -> Result<xshell::PushDir<'a>> {
        let (sh, original, project) = (self.sh, self.repository.join(STARTER), self.dir.join(name));
        cmd!(sh, "cp --recursive {original} {project}").run()?;
        let in_project = sh.push_dir(project);
        let mut manifest = sh.read_file("Cargo.toml")?;
        for package in ["build", "host", "kernel"] {
            manifest = manifest.replace(&format!("path = \"../../sentinel-{package}\""), source);
        }
        sh.write_file("Cargo.toml", manifest)?;
        sh.write_file("src/lib.rs", sh.read_file("src/lib.rs")? + OWN_POD)?;
        Ok(in_project)
    }

    fn url(&self) -> String {
        format!("file://{}", self.repository.display())
    }

    fn git_source(&self) -> String {
        format!("git = {:?}", self.url())
    }
}

fn check_starter(run: Cmd) -> Result<()> {
    eprintln!("$ {run}");
    let output = run.read()?;
    println!("{output}");
    ensure!(output.ends_with("[0.0, 0.25, 0.5, 1.0]"), "the starter's result is wrong");
    Ok(())
}
