//! Sentinel's image pipeline: packets in, processed images on the GPU, and UCX out.
//!
//! Start at [`pipeline::Pipeline`]. The modules follow an image's way:
//!
//! 1. [`source`] sends it as packets of a [`mod@format`], in the frames of [`wire`].
//! 2. An [`input`] receives them into memory that the GPU can read.
//! 3. [`assembly`] decides where each belongs, and when the image is complete.
//! 4. The [`pipeline`] has the GPU place and transform them, in one of the [`slots`].
//! 5. [`egress`] sends the image on, or [`npy`] writes it to a file.

mod affinity;
pub mod assembly;
pub mod egress;
mod error;
pub mod files;
pub mod format;
mod geometry;
mod image;
pub mod input;
pub mod net;
pub mod npy;
pub mod pipeline;
mod record;
pub mod slots;
pub mod source;
mod validator;
pub mod wire;

pub use affinity::pin_thread;
pub use error::Error;
pub use geometry::{Geometry, GeometryError};
pub use image::{Facts, Shape};
pub use record::{Record, Recorded};
pub use sentinel_pixels::{Calibration, Encoding, PixelOps, PixelType, Pixels, Transform, pattern};
pub use validator::{Validation, Validator};
