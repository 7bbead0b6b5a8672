//! `cargo xtask build-ptx`: runs the handler crates' own build scripts and collects their output.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    cargo::{self, Message, Workspace},
    tools,
};

/// Returns the files that it wrote.
pub fn build(sh: &Shell) -> Result<Vec<PathBuf>> {
    tools::cuda(sh)?;
    let workspace = Workspace::load(sh)?;
    let folder = workspace.target_directory.join("ptx");
    sh.remove_path(&folder)?;

    let mut files = Vec::new();
    for message in cargo::messages(cmd!(sh, "cargo build --workspace"))? {
        if let Message::BuildScriptExecuted { package_id, out_dir } = message
            && let Some(package) = workspace.handler_crates().find(|p| p.id == package_id)
        {
            let ptx = sh.read_file(out_dir.join("sentinel.ptx"))?;
            ensure!(!ptx.is_empty(), "{} was built without PTX", package.name);
            let file = folder.join(format!("{}.ptx", package.name));
            sh.write_file(&file, ptx)?;
            println!("{}", file.display());
            files.push(file);
        }
    }
    ensure!(!files.is_empty(), "the workspace has no handler crate");
    Ok(files)
}
