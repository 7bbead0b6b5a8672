use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::files;

/// Writes images as one `(N, height, width)` array of `<u2`, and their sequence numbers as an
/// array of `<u8` beside it.
///
/// Both headers are brought up to date after each megabyte and on drop. The files therefore load
/// even if the process is killed or the disk fills, and hold only whole images.
#[derive(Debug)]
pub struct NpyWriter {
    images: Array,
    sequences: Array,
    count: u64,
}

impl NpyWriter {
    const FLUSH_BYTES: usize = 1 << 20;

    /// Creates `path` and [its sequence file](Self::sequences_path). Unless `overwrite` is set,
    /// fails if either exists, and leaves it untouched.
    pub fn create(path: &Path, width: usize, height: usize, overwrite: bool) -> io::Result<Self> {
        let row_shape = format!(" {height}, {width}");
        let images = Array::create(path, "<u2", row_shape, width * height * 2, overwrite)?;
        let beside = Self::sequences_path(path);
        let sequences = Array::create(&beside, "<u8", String::new(), 8, overwrite);
        if sequences.is_err() && !overwrite {
            fs::remove_file(path)?;
        }
        Ok(Self { images, sequences: sequences?, count: 0 })
    }

    /// Where the sequence numbers go: `run.sequences.npy` for `run.npy`.
    pub fn sequences_path(path: &Path) -> PathBuf {
        path.with_extension("sequences.npy")
    }

    /// Appends one image of little-endian pixels.
    ///
    /// # Panics
    /// If `image` is not of the size given to [`create`](Self::create).
    pub fn append(&mut self, sequence: u64, image: &[u8]) -> io::Result<()> {
        assert_eq!(image.len(), self.images.row_bytes, "an image of another size");
        self.images.write_row(self.count, image)?;
        self.sequences.write_row(self.count, &sequence.to_le_bytes())?;
        self.count += 1;
        if self.count.is_multiple_of(Self::FLUSH_BYTES.div_ceil(image.len()) as u64) {
            self.publish()?;
        }
        Ok(())
    }

    /// The images appended so far.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Completes both files and reports any error, which a drop cannot. Returns the image count.
    pub fn finish(self) -> io::Result<u64> {
        self.close()?;
        Ok(self.count)
    }

    fn publish(&self) -> io::Result<()> {
        self.sequences.write_header(self.count)?;
        self.images.write_header(self.count)
    }

    /// Also cuts off what a failed append left behind.
    fn close(&self) -> io::Result<()> {
        self.images.truncate(self.count)?;
        self.sequences.truncate(self.count)?;
        self.publish()
    }
}

impl Drop for NpyWriter {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// An array that grows along its first axis, under a header of fixed length.
#[derive(Debug)]
struct Array {
    file: File,
    path: PathBuf,
    dtype: &'static str,
    row_shape: String,
    row_bytes: usize,
}

impl Array {
    const HEADER_BYTES: u64 = 128;

    fn create(
        path: &Path,
        dtype: &'static str,
        row_shape: String,
        row_bytes: usize,
        overwrite: bool,
    ) -> io::Result<Self> {
        let file = files::create(path, overwrite)?;
        let array = Self { file, path: path.into(), dtype, row_shape, row_bytes };
        array.write_header(0)?;
        Ok(array)
    }

    fn write_header(&self, rows: u64) -> io::Result<()> {
        let Self { dtype, row_shape, .. } = self;
        let text = format!(
            "{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({rows},{row_shape})}}"
        );
        // The magic, version 1.0, and the 118 bytes of text that complete `HEADER_BYTES`.
        let header = [b"\x93NUMPY\x01\x00\x76\x00", format!("{text:117}\n").as_bytes()].concat();
        self.named(self.file.write_all_at(&header, 0))
    }

    fn write_row(&self, row: u64, bytes: &[u8]) -> io::Result<()> {
        self.named(self.file.write_all_at(bytes, self.offset(row)))
    }

    fn truncate(&self, rows: u64) -> io::Result<()> {
        self.named(self.file.set_len(self.offset(rows)))
    }

    fn offset(&self, row: u64) -> u64 {
        Self::HEADER_BYTES + row * self.row_bytes as u64
    }

    fn named(&self, result: io::Result<()>) -> io::Result<()> {
        result.map_err(|error| files::error("write", &self.path, error))
    }
}
