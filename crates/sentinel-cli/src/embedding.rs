//! What a command offers to a program that embeds it.

use std::ffi::OsString;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, Command};
use sentinel_host::Monitor;
use sentinel_stream::{Recorded, Shape};
use serde_json::Value;

use crate::settings;

/// An image, with what it takes to read its slot.
pub struct Delivery {
    /// Dropping it frees the slot.
    pub image: Box<dyn Recorded + Sync>,
    /// Its size and pixel type.
    pub shape: Shape,
    /// The GPU of its bus, or `None` on the CPU backend.
    pub gpu: Option<u32>,
}

/// A stream of images that the caller drives.
pub trait Images {
    /// Waits up to `timeout` for the next image. `Ready(None)` is the end of the stream.
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>>;
    /// Takes no more input. The images that are on their way still come.
    fn stop(&mut self) -> Result<()>;
    /// The counters, under the names that the command's `--json` has.
    fn stats(&mut self) -> Value;
    /// Watches its bus.
    fn monitor(&self) -> Monitor;
    /// Whether no image can come while the caller has so many.
    fn is_starved(&self, held: usize) -> bool;
}

/// A command's flags, less those for what the program itself does with the images.
pub struct Settings {
    command: Command,
    left_out: Vec<String>,
}

impl Settings {
    /// Those of `Args`, less those of `outputs` and those that are `named`.
    pub(crate) fn of<Args: clap::Args>(
        name: &'static str,
        outputs: &Command,
        named: &[&str],
    ) -> Self {
        let outputs =
            outputs.get_arguments().filter_map(Arg::get_long).filter(|flag| *flag != "images");
        let left_out = outputs.chain(named.iter().copied()).map(str::to_owned).collect();
        Self { command: Args::augment_args(Command::new(name)), left_out }
    }

    /// Each flag without its dashes, and its help.
    pub fn list(&self) -> impl Iterator<Item = (&str, String)> {
        self.command.get_arguments().filter(|arg| !self.is_left_out(arg)).filter_map(|arg| {
            let defaults =
                arg.get_default_values().iter().filter(|_| arg.get_action().takes_values());
            let default =
                String::from_iter(defaults.map(|value| format!(" [default: {}]", value.display())));
            Some((arg.get_long()?, format!("{}{default}", arg.get_help()?)))
        })
    }

    fn is_left_out(&self, arg: &Arg) -> bool {
        self.left_out.iter().any(|flag| arg.get_long() == Some(flag))
    }

    /// Parses words such as `--scale=2`, with the file that `--config` names.
    pub(crate) fn parse<Args: clap::FromArgMatches>(&self, flags: &[OsString]) -> Result<Args> {
        let (name, cli) =
            (self.command.get_name(), Command::new("sentinel").subcommand(&self.command));
        let words = ["sentinel".into(), name.into()].into_iter().chain(flags.iter().cloned());
        let words = settings::with_file(&cli, words.collect())?;
        let matches = cli.try_get_matches_from(words).map_err(|error| settings::brief(&error))?;
        let given = matches.subcommand_matches(name).expect("the words name it");
        for arg in self.command.get_arguments().filter(|arg| self.is_left_out(arg)) {
            if given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
                let flag = arg.get_long().unwrap_or_default();
                bail!(
                    "--{flag} is for the `sentinel` program alone: here the images are yours, so leave it out"
                );
            }
        }
        Ok(Args::from_arg_matches(given)?)
    }
}
