//! The types of pixels, in images and in packets.

use core::fmt;

use bytemuck::Pod;

use crate::to_float;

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

/// How pixels lie in packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// As they do in an image.
    Plain(PixelType),
    /// Two pixels of 12 bits in three bytes, lowest bit first. They unpack to `u16`.
    Mono12p,
    /// The same, except that the outer bytes hold the high bits of both, and the middle one the low.
    Mono12Packed,
}

impl Encoding {
    /// Every encoding.
    pub const ALL: [Self; 6] = [
        Self::Plain(PixelType::U8),
        Self::Plain(PixelType::U16),
        Self::Plain(PixelType::U32),
        Self::Plain(PixelType::F32),
        Self::Mono12p,
        Self::Mono12Packed,
    ];

    /// The type of the pixels once they are unpacked.
    pub const fn pixel(self) -> PixelType {
        match self {
            Self::Plain(pixel) => pixel,
            Self::Mono12p | Self::Mono12Packed => PixelType::U16,
        }
    }

    /// The bits that a pixel takes in a packet.
    pub const fn bits(self) -> usize {
        match self {
            Self::Plain(pixel) => 8 * pixel.bytes(),
            Self::Mono12p | Self::Mono12Packed => 12,
        }
    }

    /// Its name in flags.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Plain(pixel) => pixel.name(),
            Self::Mono12p => "mono12p",
            Self::Mono12Packed => "mono12packed",
        }
    }
}

/// The Rust type of a [`PixelType`].
pub trait Pixel: Pod {
    /// Which one it is.
    const TYPE: PixelType;

    /// The pixel with the low bits of `bits`.
    fn from_bits(bits: u32) -> Self;

    /// Its bits, widened with zeros.
    fn to_bits(self) -> u32;

    /// The nearest `f32`.
    fn to_f32(self) -> f32;
}

macro_rules! pixel {
    ($type:ty, $name:ident, $from_bits:expr, $to_bits:expr, $to_f32:expr) => {
        impl Pixel for $type {
            const TYPE: PixelType = PixelType::$name;

            #[inline(always)]
            fn from_bits(bits: u32) -> Self {
                $from_bits(bits)
            }

            #[inline(always)]
            fn to_bits(self) -> u32 {
                $to_bits(self)
            }

            #[inline(always)]
            fn to_f32(self) -> f32 {
                $to_f32(self)
            }
        }
    };
}

pixel!(u8, U8, |bits| bits as u8, u32::from, |pixel: u8| to_float(pixel.into()));
pixel!(u16, U16, |bits| bits as u16, u32::from, to_float);
pixel!(u32, U32, u32::from, u32::from, |pixel| pixel as f32);
pixel!(f32, F32, f32::from_bits, f32::to_bits, f32::from);
