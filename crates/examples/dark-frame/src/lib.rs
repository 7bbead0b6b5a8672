//! Dark-frame and gain correction, in place of the pipeline's own transform.
//!
//! Each pixel is corrected on its way from the packet to the image, so it costs no further pass.
#![cfg_attr(target_os = "cuda", no_std)]
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};
use sentinel_pixels::{Fragments, Pixels, Span, to_float, to_pixel};

/// What is known of one of the detector's pixels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Calibration {
    /// What it reads with the shutter closed.
    pub dark: f32,
    /// The factor that evens out its sensitivity.
    pub gain: f32,
}

/// Places fragments, with `(pixel - dark) × gain` for each pixel.
#[derive(Command)]
pub struct Correct<'a> {
    /// One for each pixel of the image.
    pub calibration: In<'a, Calibration>,
    /// As in [`Fragments`].
    pub packets: In<'a, u16>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Correct<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self { calibration, packets, span, image } = self;
        let calibration = calibration.view(lanes);
        Fragments { packets, span, image }.place(lanes, |index, pixel| {
            let Calibration { dark, gain } = calibration[index];
            to_pixel((to_float(pixel) - dark) * gain)
        });
        Ok(())
    }
}

/// Places fragments as a picture to look at, which is another type than they come in.
#[derive(Command)]
pub struct Preview<'a> {
    /// As in [`Fragments`].
    pub packets: In<'a, u16>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Preview<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self { packets, span, image } = self;
        Fragments { packets, span, image }.convert(lanes, |_, pixel: u16| (pixel >> 8) as u8);
        Ok(())
    }
}

sentinel_kernel::table!(
    /// This example's handlers.
    pub Corrections { Correct, Preview }
);

/// A pipeline that corrects the images of `input`, given a calibration for each pixel.
#[cfg(not(target_os = "cuda"))]
pub fn pipeline(
    backend: sentinel_host::Backend,
    input: Box<dyn sentinel_stream::input::Input>,
    geometry: sentinel_stream::Geometry,
    calibration: &[Calibration],
) -> Result<sentinel_stream::pipeline::Pipeline<Corrections>, sentinel_stream::Error> {
    use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, bus_config};

    let bus = sentinel_host::Bus::open_with(bus_config(backend))?;
    let calibration = bus.upload(calibration)?;
    let stage = Stage::new(move |queue, Fragments { packets, span, image }| {
        queue.submit(Correct { calibration: calibration.read(), packets, span, image })
    });
    Pipeline::new(&bus, input, stage, &PipelineConfig { geometry, ..PipelineConfig::default() })
}

/// The stage that makes 8 bits of each pixel.
#[cfg(not(target_os = "cuda"))]
pub fn preview() -> sentinel_stream::pipeline::Stage<Corrections> {
    use sentinel_stream::PixelType::{U8, U16};

    sentinel_stream::pipeline::Stage::converting(
        U16,
        U8,
        |queue, Fragments { packets, span, image }| queue.submit(Preview { packets, span, image }),
    )
}
