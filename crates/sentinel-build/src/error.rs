//! What can go wrong, and file and process calls whose errors name their subject.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use crate::target::PTX_VERSIONS;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why no PTX was made.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A file or program could not be used.
    Io(PathBuf, io::Error),
    /// A tool failed, with this report.
    Tool(String),
    /// The handler crate does not compile for the GPU, with this report.
    Compile(String),
    /// The source of `core` is not in this folder.
    NoRustSrc(PathBuf),
    /// This compute capability is not supported.
    UnsupportedSm(u32),
    /// This variable holds a relative path.
    RelativePath(&'static str),
    /// The PTX uses this symbol but does not define it.
    Unresolved(String),
    /// The PTX holds this atomic instruction, which has no memory ordering.
    UnorderedAtomic(String),
    /// LLVM has no way to do one of the operations on a GPU.
    NoInstruction,
    /// This function takes the remainder of floats.
    FloatRemainder(String),
    /// The GPU code uses this static, which can be written.
    WritableStatic(String),
    /// The host build can have a feature that the GPU build lacks.
    HostOnlyFeature {
        /// As `package/feature`.
        feature: String,
        /// What turns it on.
        by: String,
    },
    /// This prebuilt file was made from other source, which differs as described.
    Mismatch(PathBuf, String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(path, error) => write!(f, "{}: {error}", path.display()),
            Self::Tool(report) | Self::Compile(report) => f.write_str(report),
            Self::NoRustSrc(folder) => write!(
                f,
                "compiling for the GPU needs the source of `core`, which is not in {}\n\
                 Run `rustup component add rust-src`, or set SENTINEL_RUST_SRC to its `library` folder.",
                folder.display()
            ),
            Self::UnsupportedSm(sm) => write!(
                f,
                "sm_{sm} is not a supported target; choose one of {:?}\n\
                 PTX for an older GPU runs on newer ones too.",
                PTX_VERSIONS.map(|(sm, _)| sm)
            ),
            Self::RelativePath(variable) => write!(
                f,
                "{variable} must be an absolute path, since each build script runs in its own folder"
            ),
            Self::Unresolved(symbol) => write!(
                f,
                "the GPU code uses `{symbol}`, which does not exist on the GPU\n\
                 Handlers cannot call C libraries or compiler runtime routines. \
                 Float functions are in `sentinel_kernel::math`."
            ),
            Self::UnorderedAtomic(instruction) => write!(
                f,
                "the GPU code holds `{instruction}`, an atomic operation without a memory ordering\n\
                 Read-modify-writes of `core::sync::atomic` lose their ordering on the GPU. Use \
                 `sentinel_kernel::Atomics`, and check the handlers' dependencies too."
            ),
            Self::NoInstruction => f.write_str(
                "the GPU code holds an operation that LLVM cannot compile for a GPU\n\
                 The known one is a cast between a float and a 128-bit integer: go through `i64` or `u64`."
            ),
            Self::FloatRemainder(function) => write!(
                f,
                "the GPU code takes `%` of floats, in `{function}` or in what that calls\n\
                 The GPU would give a wrong remainder. Use `sentinel_kernel::math::rem`, and check \
                 the handlers' dependencies too."
            ),
            Self::WritableStatic(name) => write!(
                f,
                "the GPU code uses the static `{name}`, which can be written\n\
                 The GPU would have a copy of its own, and neither side would see the other's \
                 writes. Pass the value in the command, in a buffer or as the table's state."
            ),
            Self::HostOnlyFeature { feature, by } => write!(
                f,
                "{by} turns on `{feature}` for the host, but the GPU build does not have it\n\
                 Turn it on in the handler crate's `[dependencies]`, or only through a feature of \
                 the handler crate. If it changes nothing that handlers do, say so in the \
                 workspace's Cargo.toml:\n\
                 [workspace.metadata.sentinel]\n\
                 host-only-features = [\"{feature}\"]"
            ),
            Self::Mismatch(path, difference) => write!(
                f,
                "{} does not match this source: {difference}\n\
                 Make it again with SENTINEL_PTX_OUT, from the same source, lockfile and features.",
                path.display()
            ),
        }
    }
}

impl std::error::Error for Error {}

pub(crate) fn at(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Io(path.as_ref().to_owned(), error)
}

pub(crate) fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(at(path))
}

/// Writes a file, and makes its folder if needed.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map_err(at(folder))?;
    fs::write(path, text).map_err(at(path))
}

/// Returns what the command printed, or its error output if it failed.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(at(command.get_program()))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(Error::Tool(String::from_utf8_lossy(&output.stderr).into_owned()))
    }
}
