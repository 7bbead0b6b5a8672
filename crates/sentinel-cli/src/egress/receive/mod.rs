//! `sentinel receive`.

mod consumer;
pub mod embedded;
mod link;

use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_host::Bus;
use sentinel_stream::egress::{ReceiverConfig, Version};
use sentinel_stream::{PixelType, Validation};

use self::consumer::{Consumer, Next, Summary, next};
use self::link::Link;
use super::{SlotArgs, address, print, seconds, shared_gpu};
use crate::backend::BackendArgs;
use crate::settings::ConfigArg;
use crate::signals::stop_flag;
use crate::store::{StoreArgs, refuse_without};
use crate::watch::WatchArgs;

/// Take images over UCX from `sentinel pipeline --stage egress` or `sentinel send`.
///
/// It takes the producer's pixel type, and its image size unless one is given, and goes on until the stream ends or
/// Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// The producer
    #[arg(long, value_parser = address, default_value = "127.0.0.1:13341", value_name = "ADDRESS[:PORT]")]
    connect: SocketAddr,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    slots: SlotArgs,
    /// Check each image against the test pattern, on the GPU
    #[arg(long)]
    validate: bool,
    /// The pipeline's scale, for --validate
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f32,
    /// The pipeline's offset, for --validate
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    offset: f32,
    /// The protocol to ask for. A producer that lacks 1.2 answers in 1.1
    #[arg(long, value_enum, default_value_t = Protocol::V1_2)]
    protocol: Protocol,
    /// Refuse a stream of any other length; protocol 1.0 needs it
    #[arg(long, value_name = "N")]
    images: Option<u64>,
    /// Keep trying to reach the producer for this long
    #[arg(long, value_parser = seconds, default_value = "30", value_name = "SECONDS")]
    wait: Duration,
    /// Connect again after losing the producer
    #[arg(long)]
    reconnect: bool,
    /// Give up on a producer that is silent for this long, unless it names its own timeout
    #[arg(long, value_parser = seconds, default_value = "5", value_name = "SECONDS")]
    peer_timeout: Duration,
    /// Pin the thread that drives UCX to this core
    #[arg(long)]
    core: Option<usize>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    watch: WatchArgs,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Protocol {
    #[value(name = "1.0")]
    V1_0,
    #[value(name = "1.1")]
    V1_1,
    #[value(name = "1.2")]
    V1_2,
}

impl Args {
    /// Opens the bus, and connects in the background.
    fn open(&self) -> Result<Link> {
        let shape = self.slots.shape()?;
        let config = ReceiverConfig {
            address: self.connect,
            shape,
            slots: self.slots.count(shape),
            memory: self.slots.memory.into(),
            version: match self.protocol {
                Protocol::V1_0 => Version::V1_0,
                Protocol::V1_1 => Version::V1_1,
                Protocol::V1_2 => Version::V1_2,
            },
            images: self.images,
            patience: self.wait,
            reconnect: self.reconnect,
            timeout: self.peer_timeout,
            core: self.core,
        };
        Link::open(Bus::open_with(shared_gpu(self.backend)?)?, config, self.slots)
    }
}

pub fn run(args: Args) -> Result<()> {
    let transform = crate::settings::transform(args.scale, args.offset)?;
    if !args.validate {
        refuse_without(
            "--validate",
            &[(args.scale != 1.0, "--scale"), (args.offset != 0.0, "--offset")],
        )?;
    }
    let plan = args.store.plan()?;
    let watch = args.watch.open("sentinel receive", "images", &["gaps"])?;
    stop_flag();
    let mut link = args.open()?;
    let first = connect(&mut link)?;
    if link.receiver.stats().connections == 0 {
        return print(&Summary::default(), args.json);
    }
    let ReceiverConfig { shape, slots, .. } = link.config;
    let can_validate = shape.pixel == PixelType::U16;
    ensure!(can_validate || !args.validate, "--validate needs u16, and the stream has {shape}");
    let expected = args.validate.then_some(transform);
    let mut consumer = Consumer::open(&link.bus, shape, slots, expected, plan, watch)?;
    let ending = consumer.drain(&mut link, first);
    let (summary, written) = consumer.finish(link.receiver.stats());
    drop(link);
    print(&summary, args.json)?;
    written.and(ending)?;
    let Validation { checked, corrupt } = summary.validation.unwrap_or_default();
    ensure!(corrupt == 0, "{corrupt} of {checked} images are corrupt");
    Ok(())
}

/// Waits for a producer or for Ctrl-C, and returns what came first.
fn connect(link: &mut Link) -> Result<Next> {
    loop {
        match next(link, Duration::from_millis(1)) {
            first if link.receiver.stats().connections > 0 => return Ok(first),
            Ok(Poll::Pending) => {}
            first => return Ok(Ok(first?)),
        }
    }
}
