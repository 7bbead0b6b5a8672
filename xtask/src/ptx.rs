//! `cargo xtask build-ptx`: runs the handler crates' own build scripts and collects their output,
//! and reports what each table takes of an SM.

use std::path::PathBuf;

use anyhow::{Context, Result};
use sentinel_ptx::{Fit, Prepared};
use xshell::{Shell, cmd};

use crate::{
    cargo::{self, Message, Package, Workspace},
    tools,
};

pub fn run(sh: &Shell) -> Result<()> {
    let (files, ptxas) = (build(sh)?, tools::ptxas(sh)?);
    println!(
        "\n{:<50}{:>10}{:>14}{:>14}",
        "On sm_90, with the default settings", "registers", "spill stores", "stack bytes"
    );
    for file in files {
        let ptx = sh.read_file(&file)?;
        // A crate's PTX has the tables of its dependencies too.
        let own = file.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        for entry in sentinel_ptx::tables(&ptx) {
            let Some(table) = entry.strip_prefix(&format!("sentinel_{own}_")) else { continue };
            let Prepared { ptx, registers, .. } = Prepared::new(&ptx, entry, Fit::usual(90, true));
            let (source, limit) = (tempfile::NamedTempFile::new()?, registers.to_string());
            let source = source.path();
            sh.write_file(source, ptx)?;
            let assemble = cmd!(
                sh,
                "{ptxas} -v --gpu-name=sm_90 --maxrregcount={limit} --entry={entry} {source} -o /dev/null"
            );
            let log = assemble.quiet().read_stderr()?;
            let [registers, spills, stack] =
                [" registers", " bytes spill stores", " bytes stack frame"]
                    .map(|unit| figure(&log, entry, unit).unwrap_or("?"));
            println!("{:<50}{registers:>10}{spills:>14}{stack:>14}", format!("{own}::{table}"));
        }
    }
    Ok(())
}

/// The kernel's figure in this unit, from the log of `ptxas -v`.
fn figure<'a>(log: &'a str, kernel: &str, unit: &str) -> Option<&'a str> {
    let (_, report) = log.split_once(&format!("Function properties for {kernel}"))?;
    report.split_once(unit)?.0.rsplit(' ').next()
}

/// Returns the files that it wrote.
pub fn build(sh: &Shell) -> Result<Vec<PathBuf>> {
    tools::cuda(sh)?;
    let workspace = Workspace::load(sh)?;
    let folder = workspace.target_directory.join("ptx");
    sh.remove_path(&folder)?;

    let messages = cargo::messages(cmd!(sh, "cargo build --workspace"))?;
    let outputs = |package: &Package| {
        Vec::from_iter(messages.iter().filter_map(|message| match message {
            Message::BuildScriptExecuted { package_id, out_dir } if *package_id == package.id => {
                Some(out_dir.join("sentinel.ptx"))
            }
            _ => None,
        }))
    };
    let collect = |package: &Package| {
        // A crate that a build script also uses is built a second time, for the host alone.
        let has_ptx = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() > 0);
        let ptx = outputs(package).into_iter().find(has_ptx);
        let ptx = ptx.with_context(|| format!("{} was built without PTX", package.name))?;
        let file = folder.join(format!("{}.ptx", package.name));
        sh.write_file(&file, sh.read_file(ptx)?)?;
        println!("{}", file.display());
        Ok(file)
    };
    workspace.handler_crates().map(collect).collect()
}
