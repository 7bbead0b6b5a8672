//! The stages that come with the pipeline. Each takes any type of pixel.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};

use crate::loads::load;
use crate::{Fragments, Pixel, PixelType, Pixels, Span, Transform, to_float};

/// Places fragments unchanged, but for unpacking.
#[derive(Command)]
pub struct Assemble<'a> {
    /// As in [`Fragments`].
    pub packets: In<'a, u16>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Assemble<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self { packets, span, image } = self;
        let fragments = Fragments { packets, span, image };
        match span.is_packed() {
            true => fragments.place(lanes, |_, pixel| pixel),
            false => fragments.convert(lanes, |_, byte: u8| byte),
        }
        Ok(())
    }
}

/// Places fragments and transforms their pixels, which keep their type.
#[derive(Command)]
pub struct Process<'a> {
    /// What to do to each pixel.
    pub transform: Transform,
    /// As in [`Fragments`].
    pub packets: In<'a, u16>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Process<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self { transform, packets, span, image } = self;
        let fragments = Fragments { packets, span, image };
        match span.pixel() {
            PixelType::U16 => fragments.place(lanes, |_, pixel| transform.apply(pixel)),
            PixelType::U8 => fragments.convert(lanes, |_, pixel| transform.apply_u8(pixel)),
            PixelType::U32 => fragments.convert(lanes, |_, pixel| transform.apply_u32(pixel)),
            PixelType::F32 => fragments.convert(lanes, |_, pixel| transform.apply_f32(pixel)),
        }
        Ok(())
    }
}

/// What is known of one pixel of a detector, in one gain stage.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Calibration {
    /// What it reads in the dark.
    pub pedestal: f32,
    /// What it reads, beyond that, for each unit of the result.
    pub gain: f32,
}

/// Places fragments as `f32`: the transform of `(reading - pedestal) / gain`.
#[derive(Command)]
pub struct Correct<'a> {
    /// A plane with one for each pixel, or three planes for Jungfrau's gain stages. A `u16` pixel
    /// then has its stage (0, 1 or 3) in its top two bits, and any other gives NaN.
    pub calibration: In<'a, Calibration>,
    /// The pixels in a plane.
    pub pixels: u32,
    /// What to do to each corrected pixel.
    pub transform: Transform,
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
        let Self { calibration, pixels, transform, packets, span, image } = self;
        let (maps, fragments) = (calibration.view(lanes), Fragments { packets, span, image });
        let look_up = |index: usize, reading: f32| (load(maps, index as u32), reading);
        let finish = |(Calibration { pedestal, gain }, reading): (_, f32)| {
            transform.apply_f32((reading - pedestal) / gain)
        };
        let stage_bits = if maps.len() > pixels as usize { 0xc000 } else { 0 };
        let by_stage = |index, pixel: u16| {
            let stage = (pixel & stage_bits) >> 14;
            let plane = usize::from(stage.min(2)) * pixels as usize;
            (look_up(plane + index, to_float(pixel & !stage_bits)), stage != 2)
        };
        match span.pixel() {
            PixelType::U16 => fragments.convert_in_steps(lanes, by_stage, |(found, is_valid)| {
                let corrected = finish(found);
                if is_valid { corrected } else { f32::NAN }
            }),
            PixelType::U8 => {
                fragments.convert_in_steps(lanes, |i, pixel: u8| look_up(i, pixel.to_f32()), finish)
            }
            PixelType::U32 => fragments.convert_in_steps(
                lanes,
                |i, pixel: u32| look_up(i, pixel.to_f32()),
                finish,
            ),
            PixelType::F32 => fragments.convert_in_steps(lanes, look_up, finish),
        }
        Ok(())
    }
}
