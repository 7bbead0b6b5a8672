//! `ingest.*`, `instrument.*` and `launch.image_ready`: the pipeline from packets to processed images.

#[cfg(feature = "dpdk")]
mod dpdk;
mod instruments;
#[cfg(feature = "cuda")]
mod launches;
mod network;
mod stage;

use std::time::Duration;

use anyhow::{Result, ensure};
use sentinel_bench::{Group, Run};
use sentinel_host::{Bus, Config};
use sentinel_stream::input::Input;
use sentinel_stream::pipeline::{Image, Pipeline, PipelineConfig, Stage, bus_config};
use sentinel_stream::{PixelOps, Transform, Validator};

pub const GROUPS: &[Group] = &[
    Group { name: "ingest", measure: stage::measure },
    Group { name: "shapes", measure: stage::measure_shapes },
    Group { name: "headers", measure: stage::measure_headers },
    Group { name: "instruments", measure: instruments::measure },
    #[cfg(feature = "dpdk")]
    Group { name: "dpdk", measure: dpdk::measure },
    Group { name: "veth", measure: network::measure_veth },
    Group { name: "inputs", measure: network::measure_inputs },
];

const SCALE: f32 = 0.75;
const OFFSET: f32 = 100.5;

fn transform() -> Transform {
    Transform::new(SCALE, OFFSET).expect("they are finite")
}

/// The pause between an image's other packets and its last, in which those are placed.
fn pause(image: u64) -> Duration {
    Duration::from_nanos(50_000 + fastrand::Rng::with_seed(image).u64(2000..5000))
}

pub(super) fn open_bus(run: &Run) -> Result<Bus<PixelOps>> {
    let usual = bus_config(run.config.backend);
    Ok(Bus::open_with(Config { device: run.config.device, ..usual })?)
}

/// A pipeline that transforms the test pattern, and the validator of its images.
struct Rig {
    pipeline: Pipeline<PixelOps>,
    validator: Validator<PixelOps>,
}

impl Rig {
    fn new(
        bus: &Bus<PixelOps>,
        input: impl Input + 'static,
        config: &PipelineConfig,
    ) -> Result<Self> {
        Ok(Self {
            pipeline: Pipeline::new(bus, Box::new(input), Stage::process(transform()), config)?,
            validator: Validator::new(bus, transform())?,
        })
    }

    fn check(&mut self, image: &Image) -> Result<()> {
        Ok(self.validator.check(&[(image.source_sequence, &image.slot)])?)
    }

    fn verdict(&self) -> Result<()> {
        let found = self.validator.finish()?;
        ensure!(found.checked > 0 && found.corrupt == 0, "the images are wrong: {found:?}");
        Ok(())
    }
}
