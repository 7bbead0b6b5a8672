//! Compiles a Sentinel handler crate to PTX. The crate's whole `build.rs` is:
//!
//! ```no_run
//! sentinel_build::build();
//! ```
//!
//! inside `main`. It compiles the crate's library a second time, for rustc's
//! `nvptx64-nvidia-cuda` target, and leaves the result where `table!` includes it. Builds without
//! the CUDA backend skip this.
//!
//! | Variable | Effect |
//! |---|---|
//! | `SENTINEL_PTX_OUT` | Also write the PTX to `<package>.ptx` in this folder. |
//! | `SENTINEL_PTX_DIR` | Compile nothing and take `<package>.ptx` from this folder, if it matches the source. |
//! | `SENTINEL_PRECOMPILE` | Also embed machine code for these GPUs, as in `90,100`, made by `ptxas`. |
//! | `SENTINEL_SKIP_PTX` | Build without PTX. Opening a bus on a GPU then fails. |
//! | `SENTINEL_RUST_SRC` | The `library` folder of `rust-src`, when the toolchain has none. |

mod application;
mod audit;
mod compiler;
mod error;
mod features;
mod narrow;
mod overlap;
mod precompile;
mod root;
mod script;
mod stack;
mod stamp;
mod target;
mod undefined;

use std::{env, path::Path};

use application::Application;
pub use compiler::Compiler;
pub use error::Error;
use error::{Result, read, write};
use root::{Compiled, Root};
pub use target::{CACHE_FOLDER, TARGET};

/// Compiles the calling crate to PTX that runs on every supported GPU.
pub fn build() {
    Builder::new().build();
}

/// [`build`] with options.
///
/// ```no_run
/// sentinel_build::Builder::new().sm(90).build();
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until `build` is called"]
pub struct Builder {
    sm: u32,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The options of [`build`].
    pub fn new() -> Self {
        Self { sm: Compiler::OLDEST_SM }
    }

    /// Sets the oldest compute capability that the PTX runs on, as in `sm_90`. The default is 70.
    pub fn sm(self, sm: u32) -> Self {
        Self { sm }
    }

    /// Compiles the calling crate. Failures are reported through cargo.
    pub fn build(self) {
        script::watch("build.rs");
        if script::target() == TARGET {
            return;
        }
        if let Err(error) = self.write_outputs() {
            script::fail(&error);
        }
    }

    /// Writes what `table!` includes: the PTX, and items that fail the build if there is none
    /// although there should be.
    fn write_outputs(&self) -> Result<()> {
        let out_dir = script::out_dir();
        let (ptx, items) = match self.ptx() {
            Ok(ptx) => (ptx, String::new()),
            Err(Error::Compile(report)) => (String::new(), script::fail_after_host(&report)),
            Err(error) => return Err(error),
        };
        write(&out_dir.join("sentinel.ptx"), &ptx)?;
        write(&out_dir.join("sentinel.rs"), &items)
    }

    /// The crate's PTX, which is empty if this build has no use for it.
    fn ptx(&self) -> Result<String> {
        if !script::wants_ptx() {
            return Ok(String::new());
        }
        // Any copy of `rust-src` gives the same PTX, so a change of this variable is not watched.
        let rust_src = env::var_os("SENTINEL_RUST_SRC").filter(|path| !path.is_empty());
        let compiler = Compiler::new(self.sm, rust_src.map(Into::into))?;
        let application = Application::find();
        let root = Root::generate(application.as_ref())?;
        if let Some(application) = &application {
            features::check(application, &root.dependencies()?)?;
        }
        let file_name = format!("{}.ptx", script::package());
        let ptx = match script::folder("SENTINEL_PTX_DIR")? {
            Some(folder) => prebuilt(&folder.join(&file_name), self.sm, &root)?,
            None => {
                let Compiled { ir, code, sources } = root.compile(&compiler)?;
                let code = undefined::define(&code);
                audit::check(&code)?;
                audit::check_ir(&ir)?;
                let code = narrow::correct(&overlap::loads(&code));
                stamp::describe(self.sm, root.packages(), &sources)? + &stack::guard(&code)
            }
        };
        let ptx = precompile::attach(&ptx, root.packages())?;
        if let Some(folder) = script::folder("SENTINEL_PTX_OUT")? {
            write(&folder.join(file_name), &ptx)?;
        }
        Ok(ptx)
    }
}

fn prebuilt(path: &Path, sm: u32, root: &Root) -> Result<String> {
    script::watch(path);
    let ptx = read(path)?;
    match stamp::first_difference(&ptx, sm, root.packages())? {
        None => Ok(ptx),
        Some(difference) => Err(Error::Mismatch(path.to_owned(), difference)),
    }
}
