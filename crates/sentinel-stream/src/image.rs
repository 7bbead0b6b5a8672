//! What is known of an image besides its pixels.

use std::fmt;
use std::ops::Range;

use sentinel_pixels::{Encoding, PixelType};

/// The size and pixel type that all images of a stream have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Pixels in a row.
    pub width: usize,
    /// Rows in an image.
    pub height: usize,
    /// The type of each pixel.
    pub pixel: PixelType,
}

impl Shape {
    /// The largest image as it is sent: 8192 × 8192 pixels of 16 bits. A stage may widen it.
    pub const MAX_BYTES: usize = 128 << 20;

    /// Pixels in an image.
    pub const fn pixels(&self) -> usize {
        self.width.saturating_mul(self.height)
    }

    /// Bytes in an image.
    pub const fn bytes(&self) -> usize {
        self.pixels().saturating_mul(self.pixel.bytes())
    }

    /// Bytes in an image as it is sent.
    pub(crate) const fn sent_bytes(&self, encoding: Encoding) -> usize {
        self.pixels().saturating_mul(encoding.bits()).div_ceil(8)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {} pixels of {}", self.width, self.height, self.pixel)
    }
}

/// When one image came, in which run, and what it lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// How often the source had restarted before it.
    pub run: u64,
    /// When its first packet arrived, in nanoseconds since 1970. A replay has the capture's times.
    pub arrival_ns: u64,
    /// The source's own stamp, if the format has one: nanoseconds from an SLS detector, and ticks
    /// of a GigE Vision camera's clock.
    pub source_time: Option<u64>,
    /// The pixels that never came and hold the fill value, as rising ranges of row-major indices.
    /// It is empty unless incomplete images are kept.
    pub missing: Vec<Range<u32>>,
}

impl Facts {
    /// How many pixels never came.
    pub fn missing_pixels(&self) -> u32 {
        self.missing.iter().map(|range| range.end - range.start).sum()
    }
}
