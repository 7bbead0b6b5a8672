//! `sentinel receive`.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_host::Bus;
use sentinel_pixels::CheckPattern;
use sentinel_stream::egress::{
    self, Fault, Image, Receiver, ReceiverConfig, ReceiverStats, Version,
};
use sentinel_stream::{Geometry, PixelOps, Validation, Validator};
use serde::Serialize;

use super::output::Output;
use super::{SlotArgs, address, log, print, seconds, shared_gpu};
use crate::backend::BackendArgs;
use crate::settings::ConfigArg;
use crate::signals::{POLL, stop_flag};

/// Take images over UCX from `sentinel pipeline --stage egress` or `sentinel send`.
///
/// It takes the producer's image size unless one is given, and goes on until the stream ends or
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
    /// Write the images here, and their sequence numbers beside it
    #[arg(long, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    /// Replace the output files if they exist
    #[arg(long)]
    overwrite: bool,
    /// Check each image against the test pattern, on the GPU
    #[arg(long)]
    validate: bool,
    /// The pipeline's scale, for --validate
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f32,
    /// The pipeline's offset, for --validate
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    offset: f32,
    /// The protocol to ask for
    #[arg(long, value_enum, default_value_t = Protocol::V1_1)]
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
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Protocol {
    #[value(name = "1.0")]
    V1_0,
    #[value(name = "1.1")]
    V1_1,
}

impl Args {
    fn receiver(&self, geometry: Geometry) -> ReceiverConfig {
        ReceiverConfig {
            address: self.connect,
            geometry,
            slots: self.slots.count(geometry),
            memory: self.slots.memory.into(),
            version: match self.protocol {
                Protocol::V1_0 => Version::V1_0,
                Protocol::V1_1 => Version::V1_1,
            },
            images: self.images,
            patience: self.wait,
            reconnect: self.reconnect,
            timeout: self.peer_timeout,
            core: self.core,
        }
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let bus = Bus::<PixelOps>::open_with(shared_gpu(args.backend)?)?;
    let ending = receive(&args, &bus);
    // A producer that refuses the standard size names its own.
    if let (None, None, Err(error)) = (args.slots.width, args.slots.height, &ending)
        && let Some(egress::Error::Connect { fault, .. }) = error.downcast_ref()
        && let Fault::Refused { offer: Some(offer), .. } = fault
    {
        args.slots.width = Some(offer.width as usize);
        args.slots.height = Some(offer.height as usize);
        return receive(&args, &bus);
    }
    ending
}

fn receive(args: &Args, bus: &Bus<PixelOps>) -> Result<()> {
    let geometry = args.slots.geometry()?;
    let transform = crate::settings::transform(args.scale, args.offset)?;
    let mut validator = args.validate.then(|| Validator::new(bus, transform)).transpose()?;
    let plan = |path| Output::plan(path, geometry, args.overwrite);
    let mut output = args.output.as_deref().map(plan).transpose()?;

    let stop = stop_flag();
    let mut receiver = Receiver::connect(bus, args.receiver(geometry), log)?;
    let ending = drain(&mut receiver, stop, |images| {
        if let Some(validator) = &mut validator {
            let numbered = images.iter().map(|image| (image.sequence(), &**image));
            validator.check(&Vec::from_iter(numbered))?;
        }
        match &mut output {
            Some(output) => images.iter().try_for_each(|image| output.append(image)),
            None => Ok(()),
        }
    });
    let stats = receiver.stats();
    if stats.connections == 0 {
        return ending;
    }
    let written = output.map(Output::finish).transpose();

    let validation = validator.as_ref().map(Validator::finish).transpose()?;
    let gbit = stats.images as f64 * geometry.image_bytes() as f64 * 8e-9;
    let gbit_s = if stats.images > 0 { gbit / stats.seconds } else { 0.0 };
    print(&Summary { stats, gbit_s, validation }, args.json)?;
    ending?;
    written?;
    let Validation { checked, corrupt } = validation.unwrap_or_default();
    ensure!(corrupt == 0, "{corrupt} of {checked} images are corrupt");
    Ok(())
}

/// Gives `consume` the images until the stream ends, several at once when they are waiting.
fn drain(
    receiver: &mut Receiver,
    stop: &AtomicBool,
    mut consume: impl FnMut(&[Image]) -> Result<()>,
) -> Result<()> {
    let mut images = Vec::new();
    loop {
        if stop.load(Ordering::Relaxed) {
            receiver.leave();
        }
        let next = receiver.poll(if images.is_empty() { POLL } else { Duration::ZERO });
        let (is_idle, ending) = match next {
            Ok(Poll::Ready(Some(image))) => {
                images.push(image);
                (false, None)
            }
            Ok(Poll::Pending) => (true, None),
            Ok(Poll::Ready(None)) => (true, Some(Ok(()))),
            Err(error) => (true, Some(Err(error.into()))),
        };
        if is_idle || images.len() == CheckPattern::MAX_IMAGES {
            consume(&images)?;
            images.clear();
        }
        if let Some(ending) = ending {
            return ending;
        }
    }
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    stats: ReceiverStats,
    gbit_s: f64,
    validation: Option<Validation>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ReceiverStats { images, messages, gaps, seconds, .. } = self.stats;
        let gbit_s = self.gbit_s;
        write!(
            f,
            "received {images} images in {messages} messages, with {gaps} gaps: {seconds:.2} s, {gbit_s:.2} Gbit/s"
        )?;
        match self.validation {
            Some(Validation { checked, corrupt }) => {
                write!(f, "\nvalidated {checked} images: {corrupt} corrupt")
            }
            None => Ok(()),
        }
    }
}
