//! What cargo knows about the workspace and what it has built.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use xshell::{Cmd, Shell, cmd};

#[derive(Deserialize)]
pub struct Workspace {
    pub packages: Vec<Package>,
    pub target_directory: PathBuf,
}

#[derive(Deserialize)]
pub struct Package {
    pub id: String,
    pub name: String,
    pub targets: Vec<Target>,
    dependencies: Vec<Dependency>,
    /// The registries that it is limited to.
    publish: Option<Vec<String>>,
}

impl Package {
    /// Whether it is, or links only into, a Python module.
    pub fn is_for_python(&self) -> bool {
        self.dependencies.iter().any(|dependency| dependency.name.ends_with("pyo3"))
    }
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
}

impl Workspace {
    pub fn load(sh: &Shell) -> Result<Self> {
        let json = cmd!(sh, "cargo metadata --no-deps --format-version=1").read()?;
        Ok(serde_json::from_str(&json)?)
    }

    /// The packages whose build script compiles PTX.
    pub fn handler_crates(&self) -> impl Iterator<Item = &Package> {
        self.with(|d| d.name == "sentinel-build" && d.kind.as_deref() == Some("build"))
    }

    /// The packages that users install.
    pub fn published(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| package.publish.is_none())
    }

    /// The packages that have model-checked tests.
    pub fn loom_crates(&self) -> impl Iterator<Item = &Package> {
        self.with(|dependency| dependency.name == "loom")
    }

    fn with(&self, wanted: fn(&Dependency) -> bool) -> impl Iterator<Item = &Package> {
        let packages = self.packages.iter();
        packages.filter(move |package| package.dependencies.iter().any(wanted))
    }
}

/// The arguments that select these packages.
pub fn select<'a>(packages: impl IntoIterator<Item = &'a Package>) -> Vec<String> {
    let flag = |package: &Package| format!("--package={}", package.name);
    packages.into_iter().map(flag).collect()
}

/// A line of cargo's JSON output.
#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum Message {
    CompilerArtifact(Artifact),
    BuildScriptExecuted {
        package_id: String,
        out_dir: PathBuf,
    },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Artifact {
    pub package_id: String,
    pub target: Target,
    pub profile: Profile,
    pub filenames: Vec<PathBuf>,
    pub executable: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Profile {
    pub test: bool,
}

#[derive(Deserialize)]
pub struct Target {
    pub name: String,
    pub kind: Vec<String>,
}

impl Target {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.iter().any(|own| own == kind)
    }
}

/// Runs a cargo build, with its usual progress on the terminal.
pub fn messages(build: Cmd) -> Result<Vec<Message>> {
    eprintln!("$ {build}");
    let output = Command::from(build.arg("--message-format=json-render-diagnostics"))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    Ok(messages.collect::<Result<_, _>>()?)
}

/// Runs a cargo build and returns what it made.
pub fn artifacts(build: Cmd) -> Result<impl Iterator<Item = Artifact> + use<>> {
    Ok(messages(build)?.into_iter().filter_map(|message| match message {
        Message::CompilerArtifact(artifact) => Some(artifact),
        _ => None,
    }))
}
