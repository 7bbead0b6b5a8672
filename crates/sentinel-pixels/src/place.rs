//! Reads payloads where they were received, and writes them into their image in one pass.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};

use crate::loads::for_each_loaded;
use crate::{Pixels, Transform};

/// How consecutive fragments lie in memory, and where they belong in their image.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    /// The index in the image of the first fragment's first pixel.
    pub first_pixel: u32,
    /// The pixels in a full fragment.
    pub fragment_pixels: u16,
    /// The room between one payload and the next, in pixels. Headers lie there.
    pub gap_pixels: u16,
}

impl Span {
    /// The most pixels in one command.
    pub const MAX_PIXELS: usize = 1 << 17;

    /// The widest gap.
    pub const MAX_GAP_PIXELS: usize = 1 << 14;
}

/// The work of one command of a stage. It takes 32 of the 48 bytes that a command can have and
/// still reach the GPU in a single read.
pub struct Fragments<'a> {
    /// Packet memory, from the start of the first payload to the end of the last.
    pub packets: In<'a, u16>,
    /// Where the payloads are, and where they belong.
    pub span: Span,
    /// The part of the image that they cover, from the [`Pixels`] that has the first pixel.
    pub image: InOut<'a, Pixels>,
}

impl Fragments<'_> {
    /// Writes `map(index, pixel)` to each pixel's place, where `index` counts from the start of the
    /// image. Every lane of the block calls this.
    #[inline(always)]
    pub fn place<State: 'static>(self, lanes: &Block<State>, map: impl Fn(usize, u16) -> u16) {
        const LEN: u32 = Pixels::LEN as u32;
        let (packets, elements) = (self.packets.view(lanes), self.image.len() as u32);
        let first = self.span.first_pixel;
        let (fragment, gap) =
            (u32::from(self.span.fragment_pixels), u32::from(self.span.gap_pixels));
        let mut places = self.image.share(lanes).into_iter();

        let mapped = |element: u32, new: Pixels| {
            Pixels::from_fn(|i| map((first + element * LEN) as usize + i, new.get(i)))
        };

        // The usual case: every element of the image is an aligned element of a payload.
        if let Ok(aligned) = bytemuck::try_cast_slice(packets)
            && (first | fragment | gap).is_multiple_of(LEN)
        {
            // A lone packet, whose image is probably being waited for, takes the shortest way.
            if elements <= (lanes.count() as u32).min(fragment / LEN) {
                if let Some((element, place)) = places.next() {
                    *place = mapped(element as u32, aligned[element]);
                }
                return;
            }
            let source = past_gaps(fragment / LEN, gap / LEN);
            return for_each_loaded(lanes, elements, aligned, source, |element, new| {
                if let Some((_, place)) = places.next() {
                    *place = mapped(element, new);
                }
            });
        }

        let source = past_gaps(fragment, gap);
        for (element, place) in places {
            let start = first / LEN * LEN + element as u32 * LEN;
            let arrived =
                |i: usize| packets.get(source((start + i as u32).checked_sub(first)?) as usize);
            let new = Pixels::from_fn(|i| *arrived(i).unwrap_or(&0));
            // At the edges, an element also has pixels of other commands.
            let is_whole = arrived(0).is_some() && arrived(Pixels::LEN - 1).is_some();
            let old = if is_whole { Pixels::ZERO } else { *place };
            *place = Pixels::from_fn(|i| match arrived(i) {
                Some(_) => map(start as usize + i, new.get(i)),
                None => old.get(i),
            });
        }
    }
}

/// Maps an index among runs of `run` items to one in memory, where `gap` items follow each run.
///
/// It divides by multiplying, which is exact while index × `run` is below 2³². That is what limits
/// a command to [`Span::MAX_PIXELS`].
#[inline(always)]
fn past_gaps(run: u32, gap: u32) -> impl Fn(u32) -> u32 {
    let reciprocal = u64::from(u32::MAX / run) + 1;
    move |index| index + ((u64::from(index) * reciprocal) >> 32) as u32 * gap
}

/// Places fragments unchanged.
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
        Fragments { packets, span, image }.place(lanes, |_, pixel| pixel);
        Ok(())
    }
}

/// Places fragments and transforms their pixels.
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
        Fragments { packets, span, image }.place(lanes, |_, pixel| transform.apply(pixel));
        Ok(())
    }
}
