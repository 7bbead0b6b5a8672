//! `sentinel pipeline`.

mod assembly;
pub mod embedded;
mod input;
mod output;
mod report;
mod stage;

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sentinel_host::{Bus, Config};
use sentinel_stream::format::Layout;
use sentinel_stream::pipeline::{Pipeline, Survey, bus_config, correcting_bus_config};
use sentinel_stream::{PixelOps, Validator, pin_thread};

use self::assembly::AssemblyArgs;
use self::input::InputArgs;
use self::output::{Output, OutputArgs, Planned, Sent};
use self::report::{Meter, Summary};
use self::stage::StageArgs;
use crate::backend::BackendArgs;
use crate::egress::{print, seconds};
use crate::format::FormatArgs;
use crate::settings::ConfigArg;
use crate::signals::{POLL, stop_flag};

/// Assemble a detector's or a camera's packets into images on the GPU, and transform them.
///
/// With no input it listens for UDP on 127.0.0.1:4096. It runs until a capture ends, or Ctrl-C.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Stop after this long
    #[arg(long, value_parser = seconds, value_name = "SECONDS")]
    duration: Option<Duration>,
    /// Pin the thread that takes packets to this core
    #[arg(long)]
    core: Option<usize>,
    /// The SMs to use [default: 4, or 12 with maps; one thread on the CPU backend]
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
    format: FormatArgs,
    #[command(flatten)]
    stage: StageArgs,
    #[command(flatten)]
    assembly: AssemblyArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Args {
    fn open_bus(&self) -> Result<Bus<PixelOps>> {
        let Config { backend, device, .. } = self.backend.config()?;
        let usual = if self.stage.has_maps() {
            correcting_bus_config(backend)
        } else {
            bus_config(backend)
        };
        Ok(Bus::open_with(Config { device, blocks: self.sms.unwrap_or(usual.blocks), ..usual })?)
    }

    /// Whether the user wants the run that began at `start` to end.
    fn is_time_to_stop(&self, start: Instant, now: Instant) -> bool {
        self.duration.is_some_and(|limit| now - start >= limit)
            || stop_flag().load(Ordering::Relaxed)
    }
}

pub fn run(args: Args) -> Result<()> {
    let mut planned = args.output.plan(args.stage.has_egress())?;
    let format = args.format.to_receive(args.input.ports()?.1.is_some())?;
    let config =
        args.assembly.config(&args.format, args.output.sink.images, planned.is_read_by_host())?;

    // The bus comes first, so that live packets do not pile up while the GPU starts.
    let bus = args.open_bus()?;
    let (stage, mut validator) = args.stage.open(&bus)?;
    stop_flag();
    let (input, description) = args.input.open(&*format)?;
    let is_known = format.layout().is_some();
    let mut survey = Survey::new(&bus, input, format, &config)?;
    let mut start = Instant::now();
    if !is_known {
        log!("{description}");
    }
    let found = find_layout(&mut survey, &mut planned, &args, start);
    let Ok(Some(layout)) = found else {
        let summary = Summary::new(survey.stats(), 0, None, Sent::default());
        print(&summary, args.json)?;
        args.input.explain(&summary.stats, survey.format());
        return found.map(drop);
    };
    args.format.check(&layout)?;
    args.stage.check(&layout)?;

    let mut pipeline = Pipeline::after(survey, &bus, stage)?;
    let mut output = planned.open(&args.output, &bus, &pipeline)?;
    // After the other threads have started, which would inherit it.
    args.core.map(pin_thread).transpose()?;
    if is_known {
        log!("{description}");
        start = Instant::now();
    } else {
        log!("the stream has {}", pipeline.format());
    }

    let ran = drive(&mut pipeline, &mut output, validator.as_mut(), &args, start);
    tell_notices(&mut pipeline);
    let validation = validator.map(|validator| validator.finish()).transpose();
    let (stats, checked) = (pipeline.stats(), validation.clone().ok().flatten());
    let (summary, closed) =
        output.finish(|sent| Summary::new(stats, layout.bytes(), checked, sent));
    print(&summary, args.json)?;
    args.input.explain(&summary.stats, pipeline.format());

    ran.and(closed)?;
    let corrupt = validation?.map_or(0, |validation| validation.corrupt);
    ensure!(corrupt == 0, "{corrupt} images differ from the test pattern");
    Ok(())
}

/// Listens until the stream has said what its images are, or has ended.
fn find_layout(
    survey: &mut Survey,
    planned: &mut Planned,
    args: &Args,
    start: Instant,
) -> Result<Option<Layout>> {
    let mut stopped = false;
    loop {
        if let Poll::Ready(layout) = survey.poll(POLL)? {
            return Ok(layout);
        }
        let now = Instant::now();
        planned.publish(now, |sent| Summary::new(survey.stats(), 0, None, sent));
        if !stopped && args.is_time_to_stop(start, now) {
            survey.stop()?;
            stopped = true;
        }
    }
}

/// Passes images on until the stream ends.
fn drive(
    pipeline: &mut Pipeline<PixelOps>,
    output: &mut Output,
    mut validator: Option<&mut Validator<PixelOps>>,
    args: &Args,
    start: Instant,
) -> Result<()> {
    let image_bytes = pipeline.format().layout().map_or(0, |layout| layout.bytes());
    let (mut meter, mut stopped) = (Meter::new(image_bytes), false);
    loop {
        match pipeline.poll(output.patience())? {
            Poll::Ready(Some(image)) => {
                if let Some(validator) =
                    validator.as_mut().filter(|_| image.facts.missing.is_empty())
                {
                    validator.check(&[(image.source_sequence, &image.slot)])?;
                }
                output.send(image)?;
            }
            Poll::Ready(None) => return Ok(()),
            Poll::Pending => output.rest()?,
        }
        tell_notices(pipeline);
        let now = Instant::now();
        meter.update(now - start, || pipeline.stats());
        output.publish(now, |sent| Summary::new(pipeline.stats(), image_bytes, None, sent));
        if !stopped && (!output.wants_more() || args.is_time_to_stop(start, now)) {
            pipeline.stop()?;
            stopped = true;
        }
    }
}

fn tell_notices(pipeline: &mut Pipeline<PixelOps>) {
    while let Some(notice) = pipeline.next_notice() {
        log!("{notice}");
    }
}
