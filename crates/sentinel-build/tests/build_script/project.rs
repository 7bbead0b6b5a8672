//! A throwaway project whose build script calls `sentinel_build`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

/// Stands in for `table!` and the dispatcher: a kernel that calls `handler`.
const PRELUDE: &str = r#"#![no_std]
#![cfg_attr(target_os = "cuda", feature(abi_ptx, asm_experimental_arch))]
#[cfg(target_os = "cuda")]
mod gpu {
    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
    #[unsafe(no_mangle)]
    extern "ptx-kernel" fn entry(words: *mut [u32; 64]) { super::handler(unsafe { &mut *words }) }
}
#[cfg(not(target_os = "cuda"))]
include!(concat!(env!("OUT_DIR"), "/sentinel.rs"));
"#;

pub struct Project {
    name: &'static str,
    dir: TempDir,
}

impl Project {
    /// A project with `body` in its handler, and `manifest` at the end of its Cargo.toml.
    pub fn new(name: &'static str, body: &str, manifest: &str) -> Self {
        let dir = TempDir::with_prefix("with space").unwrap();
        let project = Self { name, dir };
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        project.set_manifest(manifest);
        project.write("build.rs", "fn main() { sentinel_build::build() }");
        project.set_handler(body);
        // The same versions as the workspace, which are on this machine already.
        let lockfile =
            here.ancestors().map(|dir| dir.join("Cargo.lock")).find(|path| path.exists());
        fs::copy(lockfile.unwrap(), project.path("Cargo.lock")).unwrap();
        project
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn append(&self, relative: &str, text: &str) {
        self.write(relative, &(fs::read_to_string(self.path(relative)).unwrap() + text));
    }

    pub fn set_manifest(&self, rest: &str) {
        let (head, here) = (package(self.name, "0.1.0"), env!("CARGO_MANIFEST_DIR"));
        self.write(
            "Cargo.toml",
            &format!("{head}[build-dependencies]\nsentinel-build.path = {here:?}\n{rest}"),
        );
    }

    pub fn set_handler(&self, body: &str) {
        let source = format!("{PRELUDE}pub fn handler(words: &mut [u32; 64]) {{ {body} }}");
        self.write("src/lib.rs", &source);
    }

    /// Adds a `no_std` library in `folder` that defines `VALUE`.
    pub fn library(&self, folder: &str, name: &str, version: &str, value: u32) {
        self.write(&format!("{folder}/Cargo.toml"), &package(name, version));
        let source = format!("#![no_std]\npub const VALUE: u32 = {value};");
        self.write(&format!("{folder}/src/lib.rs"), &source);
    }

    /// The PTX, or what cargo printed if the build failed.
    pub fn build(&self) -> Result<String, String> {
        self.build_with(|cargo| cargo)
    }

    pub fn build_with(
        &self,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<String, String> {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("projects");
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(["build", "--offline", "--color=never"])
            .current_dir(self.dir.path())
            .env("CARGO_TARGET_DIR", target)
            .env_remove("SENTINEL_SKIP_PTX")
            .env_remove("SENTINEL_PTX_DIR")
            .env("SENTINEL_PTX_OUT", self.path("ptx"));
        let output = adjust(&mut cargo).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8(output.stderr).unwrap());
        }
        let ptx = self.path(&format!("ptx/{}.ptx", self.name));
        Ok(fs::read_to_string(ptx).unwrap_or_default())
    }
}

fn package(name: &str, version: &str) -> String {
    format!("[package]\nname = {name:?}\nversion = {version:?}\nedition = \"2024\"\n")
}
