//! Reads payloads where they were received, and writes them into their image in one pass.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, List};

use crate::loads::for_each_loaded;
use crate::{Pixels, Transform};

/// The most fragments in one command.
pub const MAX_FRAGMENTS: usize = 32;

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

        let first_of = |element: usize| origin + element * Pixels::LEN;
        let aligned = |element: usize| -> Option<&Pixels> {
            bytemuck::try_cast_ref(from(first_of(element)).first_chunk::<{ Pixels::LEN }>()?).ok()
        };

        let (len, mut share) = (image.len(), image.share(lanes));
        let (mut places, mut any_left) = (share.iter_mut(), false);
        for_each_loaded(lanes, len, aligned, |element, new| {
            match (places.next(), new) {
                (Some((_, place)), Some(new)) => {
                    *place = Pixels::from_fn(|i| map(first_of(element) + i, new.get(i)))
                }
                _ => any_left = true,
            }
        });
        if !any_left {
            return;
        }

        // Payloads that are not aligned, and the edges of those whose size is not.
        for (element, place) in share
            .into_iter()
            .filter(|&(element, _)| aligned(element).is_none())
        {
            let first = first_of(element);
            if let Some(new) = from(first).first_chunk::<{ Pixels::LEN }>() {
                *place = Pixels::from_fn(|i| map(first + i, new[i]));
                continue;
            }
            for (index, pixel) in (first..).zip(bytemuck::cast_mut::<_, [u16; Pixels::LEN]>(place))
            {
                if let Some(&new) = from(index).first() {
                    *pixel = map(index, new);
                }
            }
        }
    }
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
