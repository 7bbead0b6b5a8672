//! `sentinel pipeline`.

mod input;
mod output;
mod report;

use std::num::NonZeroU64;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Config, Memory};
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, bus_config};
use sentinel_stream::{PixelOps, Transform, Validator, pin_thread};

use self::input::InputArgs;
use self::output::{Output, OutputArgs};
use self::report::{Meter, Summary};
use crate::backend::BackendArgs;
use crate::egress::{MemoryArg, print, seconds};
use crate::settings::{self, ConfigArg, GeometryArgs};
use crate::signals::stop_flag;

/// Assemble DQRI packets into images on the GPU, and transform them.
///
/// With no input it listens for UDP on 127.0.0.1:4096. It runs until a capture ends, or Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// How far the images go
    #[arg(long, value_enum, default_value_t = LastStage::Process)]
    stage: LastStage,
    /// Multiply each pixel by this
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f32,
    /// Then add this, clamp to 0..=65535 and round
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    offset: f32,
    /// Check each image against the test pattern, on the GPU
    #[arg(long)]
    validate: bool,
    /// Stop after this long
    #[arg(long, value_parser = seconds, value_name = "SECONDS")]
    duration: Option<Duration>,
    /// Pin the thread that takes packets to this core
    #[arg(long)]
    core: Option<usize>,
    /// The SMs to use [default: 4, or one thread on the CPU backend]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=12), value_name = "N")]
    sms: Option<u32>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    geometry: GeometryArgs,
    #[command(flatten)]
    assembly: AssemblyArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum LastStage {
    /// Only put fragments in their places
    Assemble,
    /// Also apply --scale and --offset
    Process,
    /// Also send the images to receivers over UCX
    Egress,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Assembly")]
struct AssemblyArgs {
    /// Packets may come in any order within this many images [default: 128 MiB of them]
    #[arg(long, value_name = "IMAGES")]
    window: Option<usize>,
    /// Give up an incomplete image this long after its latest packet
    #[arg(long, value_parser = |text: &str| seconds(text).map(|time| time / 1000), default_value = "100", value_name = "MS")]
    timeout_ms: Duration,
    /// Accept only this epoch, instead of following a source that restarts
    #[arg(long)]
    epoch: Option<NonZeroU64>,
    /// Places for images: the window's, and those of finished ones [default: 1.5 x the window]
    #[arg(long, value_name = "N")]
    slots: Option<usize>,
    /// Where the slots live [default: device, or pinned for a .npy output]
    #[arg(long, value_enum)]
    memory: Option<MemoryArg>,
}

impl Args {
    fn pipeline_config(&self, is_read_by_host: bool) -> Result<PipelineConfig> {
        let AssemblyArgs { window, timeout_ms: timeout, epoch, slots, memory } = self.assembly;
        let usual = if is_read_by_host { Memory::Pinned } else { Memory::Device };
        let memory = memory.map_or(usual, Memory::from);
        Ok(PipelineConfig {
            geometry: self.geometry.geometry()?,
            window,
            slots,
            memory,
            timeout,
            epoch,
        })
    }

    fn open_bus(&self) -> Result<Bus<PixelOps>> {
        let Config { backend, device, .. } = self.backend.config()?;
        let usual = bus_config(backend);
        Ok(Bus::open_with(Config { device, blocks: self.sms.unwrap_or(usual.blocks), ..usual })?)
    }
}

pub fn run(args: Args) -> Result<()> {
    let planned = args.output.plan(args.stage == LastStage::Egress)?;
    let config = args.pipeline_config(planned.is_read_by_host())?;
    let transform = settings::transform(args.scale, args.offset)?;
    let stage = if args.stage == LastStage::Assemble {
        ensure!(
            transform == Transform::IDENTITY,
            "--stage assemble applies no --scale or --offset"
        );
        Stage::assemble()
    } else {
        Stage::process(transform)
    };

    // The bus comes first, so that live packets do not pile up while the GPU starts.
    let bus = args.open_bus()?;
    let mut validator = args.validate.then(|| Validator::new(&bus, transform)).transpose()?;
    let (input, description) = args.input.open(&config.geometry)?;
    let mut pipeline = Pipeline::new(&bus, input, stage, &config)?;
    stop_flag();
    let mut output = planned.open(&args.output, &bus, &pipeline)?;
    // After the other threads have started, which would inherit it.
    args.core.map(pin_thread).transpose()?;
    log!("{description}");

    let ran = drive(&mut pipeline, &mut output, validator.as_mut(), &args);
    let validation = validator.map(|validator| validator.finish()).transpose();
    let (stats, checked) = (pipeline.stats(), validation.clone().ok().flatten());
    let (summary, closed) =
        output.finish(|sent| Summary::new(stats, pipeline.shape(), checked, sent));
    print(&summary, args.json)?;
    args.input.explain(&summary.stats, &config.geometry);

    ran.and(closed)?;
    let corrupt = validation?.map_or(0, |validation| validation.corrupt);
    ensure!(corrupt == 0, "{corrupt} images differ from the test pattern");
    Ok(())
}

/// Passes images on until the stream ends.
fn drive(
    pipeline: &mut Pipeline<PixelOps>,
    output: &mut Output,
    mut validator: Option<&mut Validator<PixelOps>>,
    args: &Args,
) -> Result<()> {
    let (start, mut meter) = (Instant::now(), Meter::new(pipeline.pool().image_bytes()));
    let mut stopped = false;
    loop {
        match pipeline.poll(output.patience())? {
            Poll::Ready(Some(image)) => {
                if let Some(validator) = &mut validator {
                    validator.check(&[(image.source_sequence, &image.slot)])?;
                }
                output.send(image)?;
            }
            Poll::Ready(None) => return Ok(()),
            Poll::Pending => output.rest()?,
        }
        let elapsed = start.elapsed();
        meter.update(elapsed, || pipeline.stats());
        output.publish(start + elapsed, |sent| {
            Summary::new(pipeline.stats(), pipeline.shape(), None, sent)
        });
        let is_time = args.duration.is_some_and(|limit| elapsed >= limit);
        if !stopped && (!output.wants_more() || is_time || stop_flag().load(Ordering::Relaxed)) {
            pipeline.stop()?;
            stopped = true;
        }
    }
}
