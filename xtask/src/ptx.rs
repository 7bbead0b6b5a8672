//! `cargo xtask build-ptx`: runs the handler crates' own build scripts and collects their output,
//! and reports what each table takes of an SM.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    cargo::{self, Message, Workspace},
    tools,
};

/// The most that a lane of the default block can have.
const REGISTERS: &str = "128";

pub fn run(sh: &Shell) -> Result<()> {
    let (files, ptxas) = (build(sh)?, tools::ptxas(sh)?);
    println!("\nFor sm_90, with at most {REGISTERS} registers:");
    println!("{:<50}{:>10}{:>14}{:>14}", "kernel", "registers", "spill stores", "stack bytes");
    for file in files {
        let assemble =
            cmd!(sh, "{ptxas} -v --gpu-name=sm_90 --maxrregcount={REGISTERS} {file} -o /dev/null");
        let log = assemble.quiet().read_stderr()?;
        // A crate's PTX has the tables of its dependencies too.
        let own = file.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        for (kernel, [registers, spills, stack]) in resources(&log) {
            if let Some(table) = kernel.strip_prefix(&format!("sentinel_{own}_")) {
                println!("{:<50}{registers:>10}{spills:>14}{stack:>14}", format!("{own}::{table}"));
            }
        }
    }
    Ok(())
}

/// Each kernel in the log of `ptxas -v`, with its registers and its bytes of spill stores and of stack.
fn resources(log: &str) -> impl Iterator<Item = (&str, [&str; 3])> {
    log.split("Compiling entry function '").skip(1).filter_map(|report| {
        let before = |unit| report.split_once(unit)?.0.rsplit(' ').next();
        let figures =
            [before(" registers")?, before(" bytes spill stores")?, before(" bytes stack frame")?];
        Some((report.split_once('\'')?.0, figures))
    })
}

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
