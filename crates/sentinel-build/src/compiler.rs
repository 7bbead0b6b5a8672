//! rustc's GPU target: its flags, and the `core` library for it, which toolchains lack.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{Error, Result, at, run, write},
    stamp::digest,
    target::{PTX_VERSIONS, TARGET},
};

/// Only LLVM's output is used and nothing is linked, so none of this crate's routines could be
/// reached. rustc just needs it to exist.
const COMPILER_BUILTINS: &str = "#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]";

/// The installed rustc, aimed at one GPU generation. Build scripts need only [`crate::build`]; this
/// is for tools, such as one that runs clippy on device code.
#[derive(Debug)]
pub struct Compiler {
    codegen_flags: [String; 7],
    rust_src: Option<PathBuf>,
}

impl Compiler {
    /// The oldest compute capability that the bus runs on.
    pub const OLDEST_SM: u32 = PTX_VERSIONS[0].0;

    /// Aims at compute capability `sm`, with the `library` folder of `rust-src` if it is not the
    /// toolchain's own.
    pub fn new(sm: u32, rust_src: Option<PathBuf>) -> Result<Self> {
        let (_, ptx) = PTX_VERSIONS
            .into_iter()
            .find(|&(known, _)| known == sm)
            .ok_or(Error::UnsupportedSm(sm))?;
        Ok(Self {
            codegen_flags: [
                format!("-Ctarget-cpu=sm_{sm}"),
                format!("-Ctarget-feature=+ptx{ptx}"),
                // This pass copies barriers into divergent branches.
                "-Zmir-enable-passes=-JumpThreading".to_owned(),
                // An array stays in registers only if each loop over it is unrolled, which Rust
                // cannot ask for. Otherwise it goes to local memory, and is copied byte by byte.
                "-Cllvm-args=-unroll-threshold=2000".to_owned(),
                // This merges stores to different fields into one through a pointer, which sends
                // the items of a `zip` through local memory.
                "-Cllvm-args=-sink-common-insts=false".to_owned(),
                // This replaces a static that only the host writes by its first value, and so would
                // hide it from the audit.
                "-Cllvm-args=-opt-disable=globalopt".to_owned(),
                // This shows which registers are undefined.
                "-Zverbose-asm".to_owned(),
            ],
            rust_src,
        })
    }

    /// Makes a cargo command build for the GPU under `cache`, with `extra_flags` for rustc.
    /// The first call for a `cache` compiles `core`.
    pub fn configure(
        &self,
        cargo: &mut Command,
        cache: &Path,
        extra_flags: &[String],
    ) -> Result<()> {
        let sysroot = [format!("--sysroot={}", self.sysroot(cache)?.display())];
        // Cargo also builds the `cdylib` of a handler crate that has one. Nothing needs it here.
        let no_linker = ["-Clinker=true".to_owned()];
        let flags = [&self.codegen_flags[..], &sysroot, &no_linker, extra_flags].concat();
        cargo
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_BUILD_TARGET", TARGET)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            // With either of these left as it is, a nested cargo waits for its parent's lock.
            .env("CARGO_TARGET_DIR", cache)
            .env("CARGO_BUILD_BUILD_DIR", cache);
        Ok(())
    }

    /// Compiles `core` with plain rustc, which unlike `-Zbuild-std` needs no registry.
    fn sysroot(&self, cache: &Path) -> Result<PathBuf> {
        let identity = run(rustc().arg("-vV"))? + &self.codegen_flags.concat();
        let sysroot = cache.join(format!("sysroot-{}", digest(identity.as_bytes())));
        let libraries = sysroot.join("lib/rustlib").join(TARGET).join("lib");
        let builtins = sysroot.join("compiler_builtins.rs");
        let (lock, complete) = (sysroot.join("lock"), sysroot.join("complete"));

        std::fs::create_dir_all(&sysroot).map_err(at(&sysroot))?;
        let guard = File::create(&lock).map_err(at(&lock))?;
        guard.lock().map_err(at(&lock))?;
        if complete.exists() {
            return Ok(sysroot);
        }
        write(&builtins, COMPILER_BUILTINS)?;
        for (name, source) in [("core", self.core_source()?), ("compiler_builtins", builtins)] {
            run(rustc()
                .env("RUSTC_BOOTSTRAP", "1")
                .arg(source)
                .args(["--crate-name", name, "--crate-type=rlib", "--edition=2024"])
                .args(["--target", TARGET, "--cap-lints=allow"])
                .args(["-Copt-level=3", "-Clinker-plugin-lto"])
                .arg("-Zforce-unstable-if-unmarked")
                .args(&self.codegen_flags)
                .args([Path::new("--sysroot"), &sysroot])
                .args([Path::new("--out-dir"), &libraries]))?;
        }
        write(&complete, "")?;
        Ok(sysroot)
    }

    fn core_source(&self) -> Result<PathBuf> {
        let library = match &self.rust_src {
            Some(path) => path.clone(),
            None => Path::new(run(rustc().arg("--print=sysroot"))?.trim_end())
                .join("lib/rustlib/src/rust/library"),
        };
        let source = library.join("core/src/lib.rs");
        if source.exists() { Ok(source) } else { Err(Error::NoRustSrc(library)) }
    }
}

fn rustc() -> Command {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
}
