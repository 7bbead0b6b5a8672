//! Chunks of the bitshuffle filter (32008) with LZ4, made from bit planes.

use std::ops::Range;

use lz4_flex::block::{compress_into, get_maximum_output_size};
use sentinel_pixels::ShuffleBits;
use sentinel_stream::Shape;

const BLOCK_BYTES: usize = ShuffleBits::BLOCK_BYTES;

/// The stored form of one image, and of its mask of missing pixels.
#[derive(Default)]
pub struct Chunks {
    image: Chunk,
    /// Empty for a whole image.
    mask: Chunk,
    mask_planes: Vec<u8>,
}

impl Chunks {
    /// `planes` are as [`ShuffleBits`] leaves them.
    pub fn encode(&mut self, shape: Shape, planes: &[u8], missing: &[Range<u32>]) {
        self.image.encode(planes, shape.pixels(), shape.pixel.bytes());
        self.mask.len = 0;
        if !missing.is_empty() {
            self.mask_planes.clear();
            self.mask_planes.resize(shape.pixels().next_multiple_of(BLOCK_BYTES), 0);
            // A mask has bytes of 0 or 1, so only each block's first plane has bits.
            let in_image = |&pixel: &usize| pixel < shape.pixels();
            for pixel in
                missing.iter().cloned().flatten().map(|pixel| pixel as usize).filter(in_image)
            {
                let within = pixel % BLOCK_BYTES;
                self.mask_planes[pixel - within + within / 8] |= 1 << (within % 8);
            }
            self.mask.encode(&self.mask_planes, shape.pixels(), 1);
        }
    }

    pub fn image(&self) -> &[u8] {
        &self.image.bytes[..self.image.len]
    }

    pub fn mask(&self) -> &[u8] {
        &self.mask.bytes[..self.mask.len]
    }
}

#[derive(Default)]
struct Chunk {
    /// Kept at its longest, so that it is zeroed only once.
    bytes: Vec<u8>,
    len: usize,
}

impl Chunk {
    fn encode(&mut self, planes: &[u8], pixels: usize, pixel_bytes: usize) {
        self.len = 0;
        self.push(&((pixels * pixel_bytes) as u64).to_be_bytes());
        self.push(&(BLOCK_BYTES as u32).to_be_bytes());
        let block_pixels = BLOCK_BYTES / pixel_bytes;
        let (whole, last) = planes.split_at(pixels / block_pixels * BLOCK_BYTES);
        whole.chunks(BLOCK_BYTES).for_each(|block| self.push_block(block));

        // The last block is cut to a multiple of eight pixels, and the rest follow as they were.
        let (eights, rest) = (pixels % block_pixels / 8, pixels % 8);
        let planes = || last.chunks(block_pixels / 8);
        if eights > 0 {
            self.push_block(&Vec::from_iter(planes().flat_map(|plane| &plane[..eights]).copied()));
        }
        for pixel in 0..rest {
            let bits = planes().map(|plane| u32::from(plane[eights] >> pixel & 1));
            let value: u32 = bits.enumerate().map(|(weight, bit)| bit << weight).sum();
            self.push(&value.to_le_bytes()[..pixel_bytes]);
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_block(&mut self, block: &[u8]) {
        let (length, body) = self.room(4 + get_maximum_output_size(block.len())).split_at_mut(4);
        let compressed = compress_into(block, body).expect("there is room for the worst case");
        length.copy_from_slice(&(compressed as u32).to_be_bytes());
        self.len += 4 + compressed;
    }

    fn room(&mut self, bytes: usize) -> &mut [u8] {
        self.bytes.resize(self.bytes.len().max(self.len + bytes), 0);
        &mut self.bytes[self.len..][..bytes]
    }
}
