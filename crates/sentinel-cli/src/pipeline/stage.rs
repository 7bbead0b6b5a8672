//! The flags that say what the GPU does to each pixel.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use sentinel_host::Bus;
use sentinel_stream::format::Layout;
use sentinel_stream::pipeline::{Maps, Stage};
use sentinel_stream::{Encoding, PixelOps, PixelType, Transform, Validator};

use crate::settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Pixels")]
pub struct StageArgs {
    /// How far the images go
    #[arg(long, value_enum, default_value_t = LastStage::Process)]
    stage: LastStage,
    /// Subtract this map from each image, which becomes f32. Three planes are Jungfrau's gain stages
    #[arg(long, value_name = "FILE.npy")]
    pedestal: Option<PathBuf>,
    /// Then divide by this map
    #[arg(long, value_name = "FILE.npy")]
    gain: Option<PathBuf>,
    /// Multiply each pixel by this
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    scale: f32,
    /// Then add this. Integer pixels are clamped to their type's range, and rounded
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    offset: f32,
    /// Check each complete image against the test pattern, on the GPU
    #[arg(long)]
    validate: bool,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum LastStage {
    /// Only put fragments in their places
    Assemble,
    /// Also apply --pedestal, --gain, --scale and --offset
    Process,
    /// Also send the images to receivers over UCX
    Egress,
}

impl StageArgs {
    pub fn has_egress(&self) -> bool {
        self.stage == LastStage::Egress
    }

    pub fn has_maps(&self) -> bool {
        self.pedestal.is_some() || self.gain.is_some()
    }

    pub fn open(
        &self,
        bus: &Bus<PixelOps>,
    ) -> Result<(Stage<PixelOps>, Option<Validator<PixelOps>>)> {
        let transform = settings::transform(self.scale, self.offset)?;
        let has_maps = self.has_maps();
        let changes_pixels = has_maps || transform != Transform::IDENTITY;
        ensure!(
            self.stage != LastStage::Assemble || !changes_pixels,
            "--stage assemble applies no --scale, --offset, --pedestal or --gain"
        );
        ensure!(
            !(self.validate && has_maps),
            "--validate cannot check images after --pedestal or --gain"
        );
        let stage = if has_maps {
            Stage::correct(
                bus,
                &Maps::load(self.pedestal.as_deref(), self.gain.as_deref())?,
                transform,
            )?
        } else if changes_pixels {
            Stage::process(transform)
        } else {
            Stage::assemble()
        };
        Ok((stage, self.validate.then(|| Validator::new(bus, transform)).transpose()?))
    }

    /// Fails if these flags do not suit the stream's images.
    pub fn check(&self, layout: &Layout) -> Result<()> {
        ensure!(
            !self.validate || layout.encoding == Encoding::Plain(PixelType::U16),
            "--validate checks pixels of u16, not {}",
            layout.encoding.name()
        );
        Ok(())
    }
}
