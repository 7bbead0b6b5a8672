//! The GPU handlers of Sentinel's image pipeline, and the parts to write your own from.
//!
//! A stage is a command with the three fields of [`Fragments`] and any of its own, whose handler
//! calls [`Fragments::place`] or [`Fragments::convert`] with what to do to each pixel. [`Process`] is a model.

#![no_std]
#![forbid(unsafe_code)]

mod check;
mod copy;
mod loads;
mod paint;
pub mod pattern;
mod pixels;
mod place;
mod shuffle;
mod span;
mod stages;
mod transform;
mod types;

pub use check::CheckPattern;
pub use copy::CopyImage;
pub use paint::PaintPattern;
pub use pixels::Pixels;
pub use place::Fragments;
pub use shuffle::ShuffleBits;
pub use span::Span;
pub use stages::{Assemble, Calibration, Correct, Process};
pub use transform::{Transform, to_float, to_pixel};
pub use types::{Encoding, Pixel, PixelType};

sentinel_kernel::table!(
    /// The handlers of this crate.
    pub PixelOps { Assemble, Process, Correct, CheckPattern, PaintPattern, CopyImage, ShuffleBits }
);
