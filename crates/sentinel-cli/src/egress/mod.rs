//! The commands at the two ends of a UCX link.

pub mod receive;
pub mod send;
pub mod sink;

use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_host::{Backend, Config, Memory, Residency};
use sentinel_stream::egress::{DEFAULT_PORT, Notice};
use sentinel_stream::pipeline::bus_config;
use sentinel_stream::{Geometry, Shape};
use serde::Serialize;

use crate::backend::BackendArgs;
use crate::settings::socket_address;

/// Variables that UCX reads as it loads, and has no call to change. Without them its log would spoil
/// a summary, and it would take SIGHUP for itself.
pub const UCX_DEFAULTS: [(&str, &str); 2] = [("UCX_LOG_FILE", "stderr"), ("UCX_DEBUG_SIGNO", "0")];

/// The slots of one end.
#[derive(clap::Args, Clone, Copy)]
#[command(about = None, long_about = None)]
struct SlotArgs {
    /// How many images this end can hold [default: as many as fill 128 MiB, from 4 to 1024]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// Where they are
    #[arg(long, value_enum, default_value_t = MemoryArg::Device)]
    memory: MemoryArg,
    /// Pixels in a row [default: 256]
    #[arg(long)]
    width: Option<usize>,
    /// Rows in an image [default: 256]
    #[arg(long)]
    height: Option<usize>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum MemoryArg {
    Pinned,
    Device,
}

impl From<MemoryArg> for Memory {
    fn from(memory: MemoryArg) -> Self {
        match memory {
            MemoryArg::Pinned => Self::Pinned,
            MemoryArg::Device => Self::Device,
        }
    }
}

impl SlotArgs {
    fn shape(&self) -> Result<Shape> {
        let standard = Geometry::STANDARD.shape();
        let width = self.width.unwrap_or(standard.width);
        let shape = Shape { width, height: self.height.unwrap_or(standard.height), ..standard };
        let is_within_limits = (1..=Shape::MAX_BYTES).contains(&shape.pixels());
        ensure!(
            is_within_limits,
            "an image of {shape} is outside the limits of 1 to {} pixels",
            Shape::MAX_BYTES
        );
        Ok(shape)
    }

    fn count(&self, shape: Shape) -> usize {
        self.slots.unwrap_or(((128 << 20) / shape.bytes().max(1)).clamp(4, 1024))
    }
}

/// Settings for a bus whose GPU the other end may be using too.
///
/// Processes take turns on a GPU, and a kernel that waits for work wastes its turn. This one
/// leaves when it has run out, like an ordinary launch, and is wide enough to be brief.
fn shared_gpu(backend: BackendArgs) -> Result<Config> {
    let (Config { backend, device, .. }, info) = backend.choose()?;
    let mut config = Config { device, ..bus_config(backend) };
    if let (Backend::Cuda, Residency::Bounded { idle, .. }) = (backend, &mut config.residency) {
        *idle = Duration::from_micros(20);
        config.blocks = info.max_blocks.min(15);
    }
    Ok(config)
}

fn address(text: &str) -> Result<SocketAddr> {
    socket_address(text, DEFAULT_PORT)
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn log(notice: Notice) {
    log!("{notice}");
}

/// Prints a summary. Its reader may have gone, as after a hang-up, and that ends nothing.
pub fn print(summary: &(impl Serialize + Display), json: bool) -> Result<()> {
    let text = if json { serde_json::to_string_pretty(summary)? } else { summary.to_string() };
    if writeln!(io::stdout(), "{text}").is_err() {
        log!("{text}");
    }
    Ok(())
}
