//! Sentinel's image pipeline: packets in, processed images on the GPU, and UCX out.

mod files;
mod geometry;
pub mod npy;

pub use geometry::{Geometry, GeometryError};
pub use sentinel_pixels::pattern;
