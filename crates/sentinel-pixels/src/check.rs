use sentinel_kernel::{Atomics, Block, Command, Fault, Handler, In, List};

use crate::loads::for_each_loaded;
use crate::{Pixels, Transform, pattern};

/// Compares images with the transformed test pattern, and counts those that differ.
#[derive(Command)]
pub struct CheckPattern<'a> {
    /// The images.
    pub images: List<'a, In<'a, Pixels>, { CheckPattern::MAX_IMAGES }>,
    /// The sequence number of each.
    pub sequences: List<'a, u64, { CheckPattern::MAX_IMAGES }>,
    /// The pixels in an image. Any after them are padding.
    pub pixels: u32,
    /// What was done to the pattern.
    pub transform: Transform,
    /// The first element rises by one for each image that differs.
    pub corrupt: Atomics<'a, u64>,
}

impl CheckPattern<'_> {
    /// The most images in one command.
    pub const MAX_IMAGES: usize = 8;

    /// Whether one of this lane's pixels of the image is wrong.
    #[inline(always)]
    fn differs(&self, lanes: &Block, image: &[Pixels], sequence: u64) -> bool {
        let expected = |index| self.transform.apply(pattern::pixel(sequence, index));
        let pixels = self.pixels as usize;
        let (whole, rest) = image.split_at(pixels / Pixels::LEN);

        let mut differs = false;
        for_each_loaded(
            lanes,
            whole.len(),
            |element| whole.get(element),
            |element, found| {
                let wanted = Pixels::from_fn(|i| expected(element * Pixels::LEN + i));
                differs |= found.is_none_or(|found| found.differs(wanted));
            },
        );
        let (first, rest): (_, &[u16]) = (whole.len() * Pixels::LEN, bytemuck::cast_slice(rest));
        differs
            || lanes
                .indices(pixels - first)
                .any(|i| rest[i] != expected(first + i))
    }
}

impl Handler for CheckPattern<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (image, sequence) in self.images.iter().zip(self.sequences.iter()) {
            let differs = lanes.any(self.differs(lanes, image.view(lanes), sequence));
            if differs && lanes.index() == 0 {
                self.corrupt.view(lanes)[0].fetch_add(1);
            }
        }
        Ok(())
    }
}
