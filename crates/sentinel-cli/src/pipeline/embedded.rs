//! `sentinel pipeline` with its images going to the caller.

use std::ffi::OsString;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args as _, Command};
use sentinel_host::{Bus, Monitor};
use sentinel_stream::pipeline::{Pipeline, Stage, Survey};
use sentinel_stream::{PixelOps, pin_thread};
use serde_json::{Value, json};

use super::output::OutputArgs;
use super::{Args, tell_notices};
use crate::embedding::{Delivery, Images, Settings};

/// It takes packets only while it is being polled, on the thread that opened it.
pub struct EmbeddedPipeline {
    phase: Phase,
    bus: Bus<PixelOps>,
    args: Args,
    /// When `--duration` is up.
    deadline: Option<Instant>,
}

enum Phase {
    /// The stream has yet to say what its images are.
    Surveying(Box<Survey>, Stage<PixelOps>),
    Running(Box<Pipeline<PixelOps>>),
    Failed,
}

impl EmbeddedPipeline {
    /// The flags that it takes.
    pub fn settings() -> Settings {
        let outputs = OutputArgs::augment_args(Command::new("outputs"));
        Settings::of::<Args>("pipeline", &outputs, &["json", "validate"])
    }

    /// Opens the bus and the input.
    pub fn open(flags: &[OsString]) -> Result<Self> {
        let args: Args = Self::settings().parse(flags)?;
        ensure!(!args.stage.has_egress(), "--stage egress is for the `sentinel` program alone");
        let format = args.format.to_receive(args.input.ports()?.1.is_some())?;
        let config = args.assembly.config(&args.format, args.output.sink.images, false)?;
        let bus = args.open_bus()?;
        let (stage, _) = args.stage.open(&bus)?;
        let (input, _) = args.input.open(&*format)?;
        let is_known = format.layout().is_some();
        let phase = Phase::Surveying(Survey::new(&bus, input, format, &config)?.into(), stage);
        let deadline = args.duration.and_then(|duration| Instant::now().checked_add(duration));
        let mut opened = Self { phase, bus, args, deadline };
        if is_known {
            opened.start()?;
        }
        Ok(opened)
    }

    /// Ends a survey that has a layout.
    fn start(&mut self) -> Result<()> {
        if let Phase::Surveying(survey, stage) = std::mem::replace(&mut self.phase, Phase::Failed) {
            self.args.format.check(&survey.format().layout().expect("the caller has seen it"))?;
            self.phase = Phase::Running(Pipeline::after(*survey, &self.bus, stage)?.into());
            self.args.core.map(pin_thread).transpose()?;
        }
        Ok(())
    }
}

impl Images for EmbeddedPipeline {
    fn poll(&mut self, timeout: Duration) -> Result<Poll<Option<Delivery>>> {
        if self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
            self.stop()?;
        }
        match &mut self.phase {
            Phase::Surveying(survey, _) => match survey.poll(timeout)? {
                Poll::Ready(Some(_)) => self.start().map(|()| Poll::Pending),
                Poll::Ready(None) => {
                    self.args.input.explain(&survey.stats(), survey.format());
                    Ok(Poll::Ready(None))
                }
                Poll::Pending => Ok(Poll::Pending),
            },
            Phase::Running(pipeline) => {
                let next = pipeline.poll(timeout)?;
                tell_notices(pipeline);
                if let Poll::Ready(None) = next {
                    self.args.input.explain(&pipeline.stats(), pipeline.format());
                }
                let (shape, gpu) = (pipeline.shape(), self.bus.config().gpu());
                Ok(next.map(|image| {
                    image.map(|image| Delivery { image: Box::new(image), shape, gpu })
                }))
            }
            Phase::Failed => Ok(Poll::Ready(None)),
        }
    }

    fn stop(&mut self) -> Result<()> {
        match &mut self.phase {
            Phase::Surveying(survey, _) => Ok(survey.stop()?),
            Phase::Running(pipeline) => Ok(pipeline.stop()?),
            Phase::Failed => Ok(()),
        }
    }

    fn stats(&mut self) -> Value {
        json!(match &mut self.phase {
            Phase::Surveying(survey, _) => survey.stats(),
            Phase::Running(pipeline) => pipeline.stats(),
            Phase::Failed => Default::default(),
        })
    }

    fn monitor(&self) -> Monitor {
        self.bus.monitor()
    }

    fn is_starved(&self, held: usize) -> bool {
        let Phase::Running(pipeline) = &self.phase else { return false };
        pipeline.is_starved() || held >= pipeline.pool().count()
    }
}
