//! The GPU handlers of Sentinel's image pipeline, and the parts to write your own from.
//!
//! A stage is a command with the three fields of [`Fragments`] and any of its own, whose handler
//! calls [`Fragments::place`] with what to do to each pixel. [`Process`] is a model.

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
mod transform;
mod types;

pub use check::CheckPattern;
pub use copy::CopyImage;
pub use paint::PaintPattern;
pub use pixels::Pixels;
pub use place::{Assemble, Fragments, Process, Span};
pub use shuffle::ShuffleBits;
pub use transform::{Transform, to_float, to_pixel};
pub use types::PixelType;

sentinel_kernel::table!(
    /// The handlers of this crate.
    pub PixelOps { Assemble, Process, CheckPattern, PaintPattern, CopyImage, ShuffleBits }
);
