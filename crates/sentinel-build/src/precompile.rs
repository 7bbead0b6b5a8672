//! Has `ptxas` compile each table, so that the driver need not when a bus first opens.

use std::{fs, process::Command};

use sentinel_ptx::{DEFAULT_LANES, Fit, Prepared};

use crate::{
    error::{Error, Result, at, run, write},
    script,
    stamp::Package,
};

const VARIABLE: &str = "SENTINEL_PRECOMPILE";

/// `ptx`, with machine code for the GPUs that the user has named.
pub(crate) fn attach(ptx: &str, packages: &[Package]) -> Result<String> {
    let mut all = ptx.to_owned();
    let wanted = script::setting(VARIABLE).unwrap_or_default();
    for gpu in wanted.to_string_lossy().split_terminator(',') {
        let fit = parse(gpu.trim()).ok_or_else(|| {
            Error::Tool(format!(
                "{VARIABLE} has `{gpu}`; write it as `90`, or as `90:512` for 512 lanes"
            ))
        })?;
        for table in sentinel_ptx::tables(ptx).filter(|table| is_own(table, packages)) {
            let prepared = Prepared::new(ptx, table, fit);
            if prepared.cubin(&all).is_none() {
                all += &prepared.attachment(&assemble(&prepared, fit)?);
            }
        }
    }
    Ok(all)
}

fn parse(gpu: &str) -> Option<Fit> {
    let (sm, lanes) = match gpu.split_once(':') {
        Some((sm, lanes)) => (sm, lanes.parse().ok().filter(|lanes| (1..1024).contains(lanes))?),
        None => (gpu, DEFAULT_LANES),
    };
    let sm = sm.trim_start_matches("sm_").replace('.', "").parse().ok()?;
    Some(Fit { lanes, ..Fit::usual(sm, script::target().starts_with("x86_64")) })
}

/// A dependency's table is loaded from that crate's PTX.
fn is_own(table: &str, packages: &[Package]) -> bool {
    let is_of =
        |package: &str| table.starts_with(&format!("sentinel_{}_", package.replace('-', "_")));
    is_of(&script::package()) || !packages.iter().any(|package| is_of(package.name()))
}

fn assemble(prepared: &Prepared, fit: Fit) -> Result<Vec<u8>> {
    let [source, cubin] = ["table.ptx", "table.cubin"].map(|name| script::out_dir().join(name));
    write(&source, &prepared.ptx)?;
    let assembled = run(Command::new("ptxas")
        .arg(format!("--gpu-name=sm_{}", fit.compute_capability))
        .arg(format!("--maxrregcount={}", prepared.registers))
        .args([source.as_os_str(), "-o".as_ref(), cubin.as_os_str()]));
    assembled.map_err(|error| {
        Error::Tool(format!("{VARIABLE} needs CUDA's `ptxas`, on the PATH, which failed:\n{error}"))
    })?;
    fs::read(&cubin).map_err(at(&cubin))
}
