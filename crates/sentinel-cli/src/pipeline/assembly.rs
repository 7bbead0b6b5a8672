//! The flags that say which stream to follow, and how long to wait for its packets.

use std::net::IpAddr;
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ArgAction;
use sentinel_host::Memory;
use sentinel_stream::pipeline::{Incomplete, PipelineConfig};

use crate::egress::{MemoryArg, seconds};
use crate::format::{FormatArgs, FormatName};

#[derive(clap::Args)]
#[command(next_help_heading = "Assembly")]
pub struct AssemblyArgs {
    /// Follow only a sender with this IP address [default: the first that sends]
    #[arg(long, value_delimiter = ',', action = ArgAction::Set, value_name = "ADDRESS,...")]
    from: Vec<IpAddr>,
    /// Follow only a stream to this IP address
    #[arg(long, value_delimiter = ',', action = ArgAction::Set, value_name = "ADDRESS,...")]
    to: Vec<IpAddr>,
    /// Accept only this epoch: one run of a dqri source, or one sls module
    #[arg(long)]
    epoch: Option<NonZeroU64>,
    /// Packets may come in any order within this many images [default: 128 MiB of them]
    #[arg(long, value_name = "IMAGES")]
    window: Option<usize>,
    /// Give up an incomplete image this long after its latest packet
    #[arg(long, value_parser = |text: &str| seconds(text).map(|time| time / 1000), default_value = "100", value_name = "MS")]
    timeout_ms: Duration,
    /// What becomes of an image that is given up
    #[arg(long, value_enum, default_value_t = Fate::Drop)]
    incomplete: Fate,
    /// What the holes of a kept image hold [default: the pixel type's highest value, or NaN]
    #[arg(long, allow_negative_numbers = true, value_name = "VALUE")]
    fill: Option<f64>,
    /// Places for images: the window's, and those of finished ones [default: 1.5 x the window]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// Where the slots live [default: device, or pinned for a .npy output]
    #[arg(long, value_enum)]
    memory: Option<MemoryArg>,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Fate {
    /// Count it as lost
    Drop,
    /// Deliver it with its holes filled, and record what is missing
    Keep,
}

impl AssemblyArgs {
    pub fn config(
        &self,
        format: &FormatArgs,
        images: Option<u64>,
        is_read_by_host: bool,
    ) -> Result<PipelineConfig> {
        let Self { window, timeout_ms: timeout, epoch, slots, memory, fill, .. } = *self;
        let has_epochs = format.format != FormatName::Gvsp;
        ensure!(epoch.is_none() || has_epochs, "--epoch is only for --format dqri or sls");
        ensure!(fill.is_none() || self.incomplete == Fate::Keep, "--fill needs --incomplete keep");
        let usual = if is_read_by_host { Memory::Pinned } else { Memory::Device };
        Ok(PipelineConfig {
            window,
            slots,
            memory: memory.map_or(usual, Memory::from),
            timeout,
            epoch,
            from: self.from.clone(),
            to: self.to.clone(),
            incomplete: match self.incomplete {
                Fate::Drop => Incomplete::Drop,
                Fate::Keep => Incomplete::Keep { fill },
            },
            images,
            ..PipelineConfig::default()
        })
    }
}
