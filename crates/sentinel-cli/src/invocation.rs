//! The settings that this process was started with, whatever their command.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::Command;
use serde_json::{Map, Value};

#[derive(Default)]
pub struct Invocation {
    /// Every flag that has a value, given or by default, under its name.
    pub settings: Map<String, Value>,
    /// The files that flags other than `--output` name.
    pub inputs: Vec<PathBuf>,
}

static INVOCATION: OnceLock<Invocation> = OnceLock::new();

pub fn get() -> &'static Invocation {
    INVOCATION.get_or_init(Invocation::default)
}

/// Takes note of the command line, with the flags of a settings file already in it.
pub fn remember(cli: &Command, words: &[OsString]) {
    let matches = cli.clone().try_get_matches_from(words).unwrap_or_default();
    let Some((name, given)) = matches.subcommand() else {
        return;
    };
    let mut invocation = Invocation::default();
    for arg in cli.find_subcommand(name).into_iter().flat_map(Command::get_arguments) {
        let id = arg.get_id().as_str();
        let (Some(flag), Ok(Some(values))) = (arg.get_long(), given.try_get_raw(id)) else {
            continue;
        };
        let text = Vec::from_iter(values.map(|value| value.to_string_lossy())).join(",");
        let paths = given.try_get_many::<PathBuf>(id).ok().flatten();
        let value = match text.parse() {
            Ok(value @ (Value::Bool(_) | Value::Number(_))) if paths.is_none() => value,
            _ => text.into(),
        };
        invocation.settings.insert(flag.into(), value);
        invocation.inputs.extend(paths.into_iter().flatten().filter(|_| flag != "output").cloned());
    }
    INVOCATION.get_or_init(|| invocation);
}
