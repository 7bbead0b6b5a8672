//! A receiver's output file.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use sentinel_stream::Geometry;
use sentinel_stream::egress::Image;
use sentinel_stream::npy::NpyWriter;

/// A file that is made only once there is a stream, so that a receiver that reaches no producer
/// leaves the disk as it was.
pub struct Output<'a> {
    path: &'a Path,
    geometry: Geometry,
    overwrite: bool,
    writer: Option<NpyWriter>,
}

impl<'a> Output<'a> {
    /// Checks that the file can be made: finding out after connecting would cost images.
    pub fn plan(path: &'a Path, geometry: Geometry, overwrite: bool) -> Result<Self> {
        let output = Self { path, geometry, overwrite, writer: None };
        if overwrite && path.exists() {
            let opened = File::options().write(true).open(path);
            opened.with_context(|| format!("cannot write {}", path.display()))?;
        } else {
            drop(output.create()?);
            fs::remove_file(path).and(fs::remove_file(NpyWriter::sequences_path(path)))?;
        }
        Ok(output)
    }

    fn create(&self) -> Result<NpyWriter> {
        let (width, height) = (self.geometry.width(), self.geometry.height());
        Ok(NpyWriter::create(self.path, width, height, self.overwrite)?)
    }

    pub fn append(&mut self, image: &Image) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => self.writer.insert(self.create()?),
        };
        Ok(writer.append(image.sequence(), bytemuck::cast_slice(&image.pixels()?))?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.take().map_or_else(|| self.create(), Ok)?.finish()?;
        Ok(())
    }
}
