//! Compiles the handlers to PTX, and makes a copy of that whose clock stands still.

use std::path::PathBuf;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    sentinel_build::build();
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    // The GPU's own build of this crate has none.
    let ptx = fs::read_to_string(folder.join("sentinel.ptx")).unwrap_or_default();
    fs::write(folder.join("frozen.ptx"), ptx.replace("%globaltimer;", "0;"))
}
