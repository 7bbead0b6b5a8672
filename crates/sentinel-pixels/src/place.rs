//! Reads payloads where they were received, and writes them into their image in one pass.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, List};

use crate::{Pixels, Transform};

/// The most fragments in one command.
pub const MAX_FRAGMENTS: usize = 32;

/// The loads that a lane has on their way at once. Each crosses PCIe, which takes over a
/// microsecond, so this sets a block's bandwidth.
const DEPTH: usize = 4;

/// The payloads of consecutive fragments of one image. An empty one stands for a fragment that
/// another command places.
pub type Payloads<'a> = List<'a, In<'a, u16>, MAX_FRAGMENTS>;

/// Where [`Payloads`] belong in their image.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The index in the image of the first payload's first pixel.
    pub first_pixel: u32,
    /// The pixels in a full fragment.
    pub fragment_pixels: u32,
}

/// The work of one command of a stage.
pub struct Fragments<'a> {
    /// What has arrived.
    pub payloads: Payloads<'a>,
    /// Where it belongs.
    pub span: Span,
    /// The part of the image that it covers, from the [`Pixels`] that has the first pixel.
    pub image: InOut<'a, Pixels>,
}

impl Fragments<'_> {
    /// Writes `map(index, pixel)` to each arrived pixel's place, where `index` counts from the
    /// start of the image. Every lane of the block calls this.
    #[inline(always)]
    pub fn place<State: 'static>(self, lanes: &Block<State>, map: impl Fn(usize, u16) -> u16) {
        let Self {
            payloads,
            span,
            image,
        } = self;
        let origin = span.first_pixel as usize / Pixels::LEN * Pixels::LEN;
        // The pixels from this one to the end of its payload.
        let from = |index: usize| -> &[u16] {
            let offset = (index as u32).wrapping_sub(span.first_pixel);
            let (fragment, skip) = (offset / span.fragment_pixels, offset % span.fragment_pixels);
            let payload = payloads
                .get(fragment as usize)
                .map_or(&[][..], |payload| payload.view(lanes));
            payload.get(skip as usize..).unwrap_or_default()
        };

        let mut places = image
            .share(lanes)
            .into_iter()
            .map(|(i, place)| (origin + i * Pixels::LEN, place));
        loop {
            let mut loads = [const { None }; DEPTH];
            for load in &mut loads {
                *load = places
                    .next()
                    .map(|(first, place)| (first, place, whole(from(first))));
            }
            for load in loads {
                match load {
                    None => return,
                    Some((first, place, Some(new))) => {
                        *place = Pixels::from_fn(|i| map(first + i, new.get(i)))
                    }
                    // At the edge of a payload, or between two.
                    Some((first, place, None)) => {
                        let pixels: &mut [u16; Pixels::LEN] = bytemuck::cast_mut(place);
                        for (index, pixel) in (first..).zip(pixels) {
                            if let Some(&new) = from(index).first() {
                                *pixel = map(index, new);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// The first eight of `pixels` if there are that many, in one load if they are aligned.
#[inline(always)]
fn whole(pixels: &[u16]) -> Option<Pixels> {
    let pixels = pixels.first_chunk::<{ Pixels::LEN }>()?;
    Some(
        bytemuck::try_cast_ref(pixels)
            .copied()
            .unwrap_or_else(|_| Pixels::from_fn(|i| pixels[i])),
    )
}

/// Places fragments unchanged.
#[derive(Command)]
pub struct Assemble<'a> {
    /// As in [`Fragments`].
    pub payloads: Payloads<'a>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Assemble<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self {
            payloads,
            span,
            image,
        } = self;
        Fragments {
            payloads,
            span,
            image,
        }
        .place(lanes, |_, pixel| pixel);
        Ok(())
    }
}

/// Places fragments and transforms their pixels.
#[derive(Command)]
pub struct Process<'a> {
    /// What to do to each pixel.
    pub transform: Transform,
    /// As in [`Fragments`].
    pub payloads: Payloads<'a>,
    /// As in [`Fragments`].
    pub span: Span,
    /// As in [`Fragments`].
    pub image: InOut<'a, Pixels>,
}

impl Handler for Process<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let Self {
            transform,
            payloads,
            span,
            image,
        } = self;
        Fragments {
            payloads,
            span,
            image,
        }
        .place(lanes, |_, pixel| transform.apply(pixel));
        Ok(())
    }
}
