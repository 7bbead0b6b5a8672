use sentinel_kernel::{Atomics, Block, Command, Fault, Handler, In, List};

use crate::loads::{for_each_loaded, load};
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
    /// [`TALLY_LEN`](Self::TALLY_LEN) numbers that start as zeros. The first rises by one for each
    /// image that differs.
    pub tally: Atomics<'a, u64>,
    /// Not zero, and different in each command with this tally.
    pub serial: u64,
}

impl CheckPattern<'_> {
    /// The most images in one command.
    pub const MAX_IMAGES: usize = 8;

    /// The count of corrupt images, and a mark for each image of a command.
    pub const TALLY_LEN: usize = 1 + Self::MAX_IMAGES;

    /// Whether one of this lane's pixels of the image is wrong.
    #[inline(always)]
    fn differs(&self, lanes: &Block, image: &[Pixels], sequence: u64) -> bool {
        let expected = |index| self.transform.apply(pattern::pixel(sequence, index));
        let pixels = self.pixels as usize;
        let (whole, rest) = image.split_at(pixels / Pixels::LEN);

        let mut differs = false;
        for_each_loaded::<8, _, _>(
            lanes,
            whole.len() as u32,
            #[inline(always)]
            |element| load(whole, element),
            #[inline(always)]
            |element, found| {
                differs |= found
                    .differs(Pixels::from_fn(|i| expected(element as usize * Pixels::LEN + i)));
            },
        );
        let (first, rest): (_, &[u16]) = (whole.len() * Pixels::LEN, bytemuck::cast_slice(rest));
        differs || lanes.indices(pixels - first).any(|i| rest[i] != expected(first + i))
    }
}

impl Handler for CheckPattern<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        Fault::unless(self.tally.len() == Self::TALLY_LEN, "the tally has the wrong length")?;
        let (corrupt, marks) = self.tally.view(lanes).split_at(1);
        for ((image, sequence), mark) in self.images.iter().zip(self.sequences.iter()).zip(marks) {
            // Of the lanes that find an image wrong, the first to mark it counts it.
            if self.differs(lanes, image.view(lanes), sequence)
                && mark.swap(self.serial) != self.serial
            {
                corrupt[0].fetch_add(1);
            }
        }
        Ok(())
    }
}
