//! The transform of the bitshuffle filter, which gathers the bits of equal weight so that they compress.

use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};

use crate::Pixels;

const BLOCK_WORDS: usize = ShuffleBits::BLOCK_BYTES / 4;
/// A lane takes one byte from each of 32 pixels, which makes a word in each of eight planes.
const STRIPS_PER_BLOCK: usize = ShuffleBits::BLOCK_BYTES / 32;

/// Turns each block of an image into its bit planes, lowest bit first. A plane has eight pixels to a
/// byte, with the first in the lowest bit.
#[derive(Command)]
pub struct ShuffleBits<'a> {
    /// The image. Past its end, the last block has zeros.
    pub image: In<'a, Pixels>,
    /// Where the planes go: a whole number of blocks.
    pub planes: InOut<'a, Pixels>,
    /// The size of a pixel: 1, 2 or 4.
    pub pixel_bytes: u32,
}

impl ShuffleBits<'_> {
    /// The size of a block, which is also the least scratch memory that the bus must have.
    pub const BLOCK_BYTES: usize = 8192;

    /// Does the command's work on the calling thread.
    pub fn apply(image: &[Pixels], planes: &mut [Pixels], pixel_bytes: u32) {
        let blocks = bytemuck::cast_slice_mut::<_, u32>(planes).chunks_exact_mut(BLOCK_WORDS);
        for (block, planes) in blocks.enumerate() {
            for strip in 0..STRIPS_PER_BLOCK {
                shuffle(image, block, strip, pixel_bytes, |index, word| planes[index] = word);
            }
        }
    }
}

impl Handler for ShuffleBits<'_> {
    type Scope = Block;

    /// Goes by tiles of as many blocks as fit in scratch memory, through which the planes pass so
    /// that they leave in whole lines.
    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let (image, scratch) = (self.image.view(lanes), lanes.scratch::<u32>());
        let (blocks, tile) = (self.planes.len() / (BLOCK_WORDS / 4), scratch.len() / BLOCK_WORDS);
        Fault::unless(tile > 0, "shuffling bits needs 8 KiB of scratch memory")?;
        Fault::unless(matches!(self.pixel_bytes, 1 | 2 | 4), "a pixel has 1, 2 or 4 bytes")?;

        let (mut planes, mut next) = (self.planes.share(lanes).into_iter(), lanes.index());
        let mut first = 0;
        while first < blocks {
            let end = blocks.min(first + tile);
            for strip in lanes.indices((end - first) * STRIPS_PER_BLOCK) {
                let (block, strip) = (strip / STRIPS_PER_BLOCK, strip % STRIPS_PER_BLOCK);
                let write = |index: usize, word| scratch[block * BLOCK_WORDS + index].set(word);
                shuffle(image, first + block, strip, self.pixel_bytes, write);
            }
            lanes.barrier();
            while next < end * BLOCK_WORDS / 4
                && let Some((index, to)) = planes.next()
            {
                let words = &scratch[4 * index - first * BLOCK_WORDS..][..4];
                *to = Pixels([words[0].get(), words[1].get(), words[2].get(), words[3].get()]);
                next += lanes.count();
            }
            lanes.barrier();
            first = end;
        }
        Ok(())
    }
}

/// Gives `write` a strip's eight words, each with its index in the block's planes.
#[inline(always)]
fn shuffle(
    image: &[Pixels],
    block: usize,
    strip: usize,
    pixel_bytes: u32,
    write: impl FnMut(usize, u32),
) {
    match pixel_bytes {
        1 => shuffle_strip::<1>(image, block, strip, write),
        2 => shuffle_strip::<2>(image, block, strip, write),
        _ => shuffle_strip::<4>(image, block, strip, write),
    }
}

#[inline(always)]
fn shuffle_strip<const BYTES: usize>(
    image: &[Pixels],
    block: usize,
    strip: usize,
    mut write: impl FnMut(usize, u32),
) {
    let plane_words = STRIPS_PER_BLOCK / BYTES;
    let (byte, group) = (strip / plane_words, strip % plane_words);
    let start = block * BLOCK_WORDS / 4 + group * 2 * BYTES;

    // Byte `k` of row `j` is of pixel `8 k + j`. So the rows hold four matrices of 8 x 8 bits.
    let mut rows = [0_u32; 8];
    for load in 0..2 * BYTES {
        let Pixels(words) = *image.get(start + load).unwrap_or(&Pixels::ZERO);
        for index in 0..16 / BYTES {
            let (pixel, at) = (load * 16 / BYTES + index, index * BYTES);
            let bits = words[at / 4] >> (8 * (at % 4 + byte)) & 0xff;
            rows[pixel % 8] |= bits << (8 * (pixel / 8));
        }
    }
    swap_corners::<4>(&mut rows, 0x0f0f_0f0f);
    swap_corners::<2>(&mut rows, 0x3333_3333);
    swap_corners::<1>(&mut rows, 0x5555_5555);
    for (bit, row) in rows.iter().enumerate() {
        write((8 * byte + bit) * plane_words + group, *row);
    }
}

/// One of the three steps that transpose the matrices. `low` has the lower `SIDE` of each
/// `2 * SIDE` bits set.
#[inline(always)]
fn swap_corners<const SIDE: usize>(rows: &mut [u32; 8], low: u32) {
    for pair in 0..4 {
        let row = pair / SIDE * 2 * SIDE + pair % SIDE;
        let change = (rows[row] >> SIDE ^ rows[row + SIDE]) & low;
        rows[row] ^= change << SIDE;
        rows[row + SIDE] ^= change;
    }
}
