//! Settings that several commands share, and the TOML file that can stand in for flags.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, Parser};
use sentinel_stream::Transform;
use sentinel_stream::wire::DEFAULT_PORT;
use toml::Value;

/// What `--scale` and `--offset` ask for.
pub fn transform(scale: f32, offset: f32) -> Result<Transform> {
    Transform::new(scale, offset).context("the scale and the offset must be finite")
}

/// Gives a command the `--config` flag, which [`parse`] acts on.
#[derive(clap::Args)]
#[command(args_override_self = true, about = None, long_about = None)]
pub struct ConfigArg {
    /// Read settings from a TOML file whose keys are these flags' names; flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// Parses the command line, with the settings of a `--config` file put in front of the flags.
pub fn parse<Cli: Parser>() -> Result<Cli> {
    let mut cli = Cli::command();
    let words = with_file(&cli, std::env::args_os().collect())?;
    cli.build();
    crate::invocation::remember(&cli, &words);
    Ok(Cli::parse_from(words))
}

/// The words of a command line, with those for the file that its `--config` names.
pub fn with_file(unbuilt: &Command, mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut cli = unbuilt.clone();
    cli.build();
    if let Ok(matches) = unbuilt.clone().ignore_errors(true).try_get_matches_from(&words)
        && let Some((name, given)) = matches.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
        && let Some(command) = cli.find_subcommand(name)
        && let Some(position) = words.iter().position(|word| word == name)
    {
        let flags = read_flags(path, command)
            .and_then(|flags| in_force(flags, command, given, path))
            .with_context(|| format!("cannot use the settings in {}", path.display()))?;
        words.splice(position + 1..position + 1, flags);
    }
    Ok(words)
}

/// What is wrong, without the usage.
pub fn brief(error: &clap::Error) -> anyhow::Error {
    let message = error.to_string();
    anyhow!("{}", message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: "))
}

/// Leaves out the settings that a flag replaces, and those that are not for the input or the
/// destination that is left, and says so. Two settings that rule each other out are an error.
fn in_force(
    mut settings: Vec<(&Arg, OsString)>,
    command: &Command,
    given: &ArgMatches,
    path: &Path,
) -> Result<Vec<OsString>> {
    let excludes = |one: &Arg, other: &Arg| command.get_arg_conflicts_with(one).contains(&other);
    let is_given =
        |arg: &&Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut others = Vec::from_iter(
        command.get_arguments().filter(|arg| arg.get_id() != "help").filter(is_given),
    );
    let leave_out = |settings: &mut Vec<(&Arg, OsString)>, others: &[&Arg]| {
        settings.retain(|(setting, _)| {
            let other = others.iter().find(|other| excludes(setting, other));
            other
                .inspect(|other| log!("{other} leaves no use for {setting} in {}", path.display()))
                .is_none()
        });
    };
    leave_out(&mut settings, &others);
    others = settings.iter().map(|(arg, _)| *arg).collect();
    for one in &others {
        if let Some(other) =
            others.iter().find(|other| excludes(one, other) && excludes(other, one))
        {
            bail!("it has both {one} and {other}; keep one");
        }
    }
    leave_out(&mut settings, &others);
    Ok(settings.into_iter().map(|(_, flag)| flag).collect())
}

fn read_flags<'a>(path: &Path, command: &'a Command) -> Result<Vec<(&'a Arg, OsString)>> {
    let table: toml::Table = std::fs::read_to_string(path)?.parse()?;
    let mut flags = Vec::new();
    for (key, value) in &table {
        let name = key.replace('_', "-");
        let is_setting =
            |arg: &&Arg| arg.get_long() == Some(&name) && !["config", "help"].contains(&&*name);
        let Some(arg) = command.get_arguments().find(is_setting) else {
            bail!(
                "`{key}` is not a setting; the keys are the flags of `sentinel {command} --help`, in no [section]"
            );
        };
        let flag = match value {
            Value::Boolean(false) if !arg.get_action().takes_values() => continue,
            Value::Boolean(true) if !arg.get_action().takes_values() => format!("--{name}"),
            _ => format!(
                "--{name}={}",
                as_text(value).with_context(|| format!("`{key}` takes a number or a string"))?
            ),
        };
        // Checked alone, so that the message can name the file.
        match command.clone().try_get_matches_from([command.get_name(), &flag]) {
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                return Err(brief(&error));
            }
            _ => flags.push((arg, flag.into())),
        }
    }
    Ok(flags)
}

fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// Parses `HOST:PORT`, or `HOST` with the stream's default port.
pub fn udp_address(text: &str) -> Result<SocketAddr> {
    socket_address(text, DEFAULT_PORT)
}

/// Parses `HOST:PORT`, or `HOST` with `default_port`.
pub fn socket_address(text: &str, default_port: u16) -> Result<SocketAddr> {
    if text.parse::<u64>().is_ok() {
        bail!("give an address too, as in 127.0.0.1:{text}");
    }
    let mut found = match text.parse::<IpAddr>() {
        Ok(ip) => return Ok((ip, default_port).into()),
        Err(_) if text.contains(':') => text.to_socket_addrs()?,
        Err(_) => (text, default_port).to_socket_addrs()?,
    };
    found.next().context("the name has no address")
}
