//! The types of pixels, in images and in packets.

use core::fmt;

/// The type of an image's pixels, which are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Rust's types")]
pub enum PixelType {
    U8,
    U16,
    U32,
    F32,
}

impl PixelType {
    /// Every type.
    pub const ALL: [Self; 4] = [Self::U8, Self::U16, Self::U32, Self::F32];

    /// The size of a pixel.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::U16 => 2,
            Self::U32 | Self::F32 => 4,
        }
    }

    /// Its name in Rust, and in flags.
    pub const fn name(self) -> &'static str {
        match self {
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::F32 => "f32",
        }
    }
}

impl fmt::Display for PixelType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
