//! Sentinel's image pipeline: packets in, processed images on the GPU, and UCX out.

mod affinity;
pub mod assembly;
pub mod egress;
mod error;
mod files;
mod geometry;
pub mod input;
pub mod net;
pub mod npy;
pub mod pipeline;
pub mod slots;
pub mod source;
mod validator;
pub mod wire;

pub use affinity::pin_thread;
pub use error::Error;
pub use geometry::{Geometry, GeometryError};
pub use sentinel_pixels::{PixelOps, Pixels, Transform, pattern};
pub use validator::{Validation, Validator};
