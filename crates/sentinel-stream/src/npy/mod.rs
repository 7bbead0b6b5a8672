//! Stacks of images in NumPy's `.npy` format.

mod reader;
mod writer;

pub use reader::NpyReader;
pub use writer::NpyWriter;
