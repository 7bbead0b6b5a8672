//! The crate generated around a handler crate. It is a `staticlib` with whole-program LTO, so rustc
//! emits one PTX file and no linker is needed.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    application::Application,
    compiler::Compiler,
    error::{Error, Result, read, run, write},
    script,
    stamp::{Package, digest},
    target::TARGET,
};

const SOURCE: &str = include_str!("root/lib.rs");

pub(crate) struct Root {
    name: String,
    dir: PathBuf,
    /// Cargo runs here, to find the application's `.cargo/config.toml` and so its vendored sources.
    working_dir: PathBuf,
    offline: bool,
    packages: Vec<Package>,
}

pub(crate) struct Compiled {
    /// LLVM's code, after optimisation.
    pub(crate) ir: String,
    /// The PTX.
    pub(crate) code: String,
    /// The local files that both were made from.
    pub(crate) sources: Vec<PathBuf>,
}

impl Root {
    /// Writes the crate and resolves its dependencies.
    pub(crate) fn generate(application: Option<&Application>) -> Result<Self> {
        let dir = script::out_dir().join("gpu");
        // Roots share a target folder, in which their names keep them apart.
        let name = format!("gpu_{}", digest(dir.as_os_str().as_encoded_bytes()));
        let mut manifest = manifest(&name);
        let mut working_dir = dir.clone();
        if let Some(application) = application {
            manifest.insert("patch".into(), application.patches()?.into());
            write(&dir.join("Cargo.lock"), &application.lockfile)?;
            script::watch(application.dir.join("Cargo.lock"));
            script::watch(application.dir.join("Cargo.toml"));
            working_dir = application.dir.clone();
        }
        write(&dir.join("Cargo.toml"), &manifest.to_string())?;
        write(&dir.join("src/lib.rs"), SOURCE)?;

        let mut root = Self { name, dir, working_dir, offline: true, packages: Vec::new() };
        // The host build has fetched everything, unless some dependency is for the GPU alone.
        root.packages = root.resolve(&[]).or_else(|_| {
            root.offline = false;
            root.resolve(&[])
        })?;
        Ok(root)
    }

    /// The handler crate and everything that it uses on the GPU.
    pub(crate) fn packages(&self) -> &[Package] {
        &self.packages
    }

    /// The libraries that the handler crate brings to the GPU, apart from what Sentinel brings.
    pub(crate) fn dependencies(&self) -> Result<Vec<Package>> {
        let mut options = vec!["--edges=no-proc-macro"];
        if self.packages.iter().any(|package| package.name() == "sentinel-kernel") {
            options.push("--prune=sentinel-kernel");
        }
        self.resolve(&options)
    }

    pub(crate) fn compile(&self, compiler: &Compiler) -> Result<Compiled> {
        let cache = script::cache_dir();
        let (ptx, ir) = (self.dir.join("code.ptx"), self.dir.join("code.ll"));
        let mut cargo = self.cargo("rustc");
        let mut flags = script::cfg_flags();
        // The host build reports them.
        flags.push("--allow=warnings".into());
        compiler.configure(&mut cargo, &cache, &flags)?;
        cargo.args(["--profile=gpu", "--"]);
        cargo.arg(format!("--emit=asm={}", ptx.display()));
        cargo.arg(format!("--emit=llvm-ir={}", ir.display()));
        run(&mut cargo).map_err(|error| match error {
            Error::Tool(report) if report.contains("LLVM ERROR: unsupported library call") => {
                Error::NoInstruction
            }
            Error::Tool(report) => Error::Compile(report),
            error => error,
        })?;

        let dep_info = cache.join(format!("{TARGET}/gpu/lib{}.d", self.name));
        let mut sources = prerequisites(&read(&dep_info)?);
        sources.retain(|path| !path.starts_with(&self.dir) && !path.starts_with(&cache));
        Ok(Compiled { ir: read(&ir)?, code: read(&ptx)?, sources })
    }

    fn resolve(&self, options: &[&str]) -> Result<Vec<Package>> {
        let tree = run(self
            .cargo("tree")
            .args(["--target", TARGET, "--edges=normal", "--no-dedupe"])
            .args(options)
            .args(["--prefix=none", "--format={p}\t{f}"]))?;
        let mut packages: Vec<_> = tree.lines().skip(1).filter_map(Package::parse).collect();
        packages.sort();
        packages.dedup();
        Ok(packages)
    }

    fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = script::cargo();
        cargo
            .current_dir(&self.working_dir)
            .args([subcommand, "--quiet", "--color=never", "--manifest-path"])
            .arg(self.dir.join("Cargo.toml"))
            .args(self.offline.then_some("--offline"))
            .env_remove("RUSTC_WORKSPACE_WRAPPER");
        // These describe the host build of the handler crate, and would mislead other build scripts.
        for (variable, _) in env::vars_os() {
            let name = variable.to_string_lossy();
            let prefixes = ["CARGO_FEATURE_", "CARGO_CFG_", "DEP_"];
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                cargo.env_remove(&variable);
            }
        }
        cargo
    }
}

fn manifest(name: &str) -> toml::Table {
    let package = script::package();
    let path = script::package_dir().display().to_string();
    let features = script::features();
    toml::toml! {
        [package]
        name = name
        edition = "2024"

        [lib]
        crate-type = ["staticlib"]

        [dependencies.handlers]
        package = package
        path = path
        default-features = false
        features = features

        [profile.gpu]
        inherits = "release"
        opt-level = 3
        debug = false
        lto = "fat"
        codegen-units = 1
        panic = "abort"

        [workspace]
    }
}

/// The files to the right of the colon in a Makefile rule.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let (_, files) = rule.split_once(": ").unwrap_or_default();
    files
        .replace("\\ ", "\0")
        .split_whitespace()
        .map(|file| Path::new(&file.replace('\0', " ")).to_owned())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prerequisites_keep_spaces_in_paths() {
        assert_eq!(
            prerequisites("/my\\ app/lib.a: /my\\ app/a.rs /b.rs\n"),
            [Path::new("/my app/a.rs"), Path::new("/b.rs")]
        );
    }
}
