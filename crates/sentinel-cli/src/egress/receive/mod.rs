//! `sentinel receive`.

mod consumer;
pub mod embedded;

use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_host::Bus;
use sentinel_stream::egress::{self, Fault, Receiver, ReceiverConfig, Version};
use sentinel_stream::{PixelOps, PixelType, Shape, Validation};

use self::consumer::{Consumer, Next, Summary, next};
use super::{SlotArgs, address, log, print, seconds, shared_gpu};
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
    /// The shape to ask for next, if the producer has refused `asked` and named its own.
    fn offered_shape(&self, error: &egress::Error, asked: Shape) -> Option<Shape> {
        let egress::Error::Connect { fault: Fault::Refused { offer: Some(offer), .. }, .. } = error
        else {
            return None;
        };
        (offer.shape() != asked).then(|| match (self.slots.width, self.slots.height) {
            (None, None) => offer.shape(),
            _ => Shape { pixel: offer.pixel, ..asked },
        })
    }

    fn receiver(&self, shape: Shape) -> ReceiverConfig {
        ReceiverConfig {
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
        }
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
    let bus = Bus::<PixelOps>::open_with(shared_gpu(args.backend)?)?;

    let (mut receiver, shape, first) = connect(&args, &bus)?;
    if receiver.stats().connections == 0 {
        return print(&Summary::default(), args.json);
    }
    let (slots, expected) = (args.slots.count(shape), args.validate.then_some(transform));
    let mut consumer = Consumer::open(&bus, shape, slots, expected, plan, watch)?;
    let ending = consumer.drain(&mut receiver, first);
    let (summary, written) = consumer.finish(receiver.stats());
    drop(receiver);
    print(&summary, args.json)?;
    written.and(ending)?;
    let Validation { checked, corrupt } = summary.validation.unwrap_or_default();
    ensure!(corrupt == 0, "{corrupt} of {checked} images are corrupt");
    Ok(())
}

/// Waits for a producer or for Ctrl-C. Returns also the stream's shape, and what came first.
fn connect(args: &Args, bus: &Bus<PixelOps>) -> Result<(Receiver, Shape, Next)> {
    let (mut shape, mut may_adopt) = (args.slots.shape()?, true);
    let mut receiver = Receiver::connect(bus, args.receiver(shape), log)?;
    loop {
        match next(&mut receiver, Duration::from_millis(1)) {
            first if receiver.stats().connections > 0 => return Ok((receiver, shape, first)),
            Ok(Poll::Pending) => {}
            Err(error) if may_adopt && let Some(offered) = args.offered_shape(&error, shape) => {
                shape = offered;
                let can_validate = shape.pixel == PixelType::U16;
                ensure!(
                    can_validate || !args.validate,
                    "--validate needs u16, and the stream has {shape}"
                );
                may_adopt = false;
                drop(receiver);
                receiver = Receiver::connect(bus, args.receiver(shape), log)?;
            }
            first => return Ok((receiver, shape, Ok(first?))),
        }
    }
}
