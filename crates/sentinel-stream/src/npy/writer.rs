use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::{PixelType, Record, Shape, files};

/// Writes images as one `(N, height, width)` array, and their records as arrays
/// [beside it](Self::paths).
///
/// Readers see the images up to the last [`commit`](Self::commit). So the files load at any time,
/// also after a kill or a full disk, and hold only whole images.
#[derive(Debug)]
pub struct NpyWriter {
    images: Array,
    sequences: Array,
    facts: Array,
    /// Made for the first image that has holes.
    missing: Option<Array>,
    missing_path: PathBuf,
    count: u64,
    holes: u64,
}

impl NpyWriter {
    /// Creates the files. Unless `overwrite` is set, fails if one exists, and leaves it untouched.
    pub fn create(path: &Path, shape: Shape, overwrite: bool) -> io::Result<Self> {
        let paths = Self::paths(path);
        if !overwrite && let Some(path) = paths.iter().find(|path| path.exists()) {
            return Err(files::exists(path));
        }
        let [images, sequences, facts, missing_path] = paths;
        let pixel = match shape.pixel {
            PixelType::U8 => "'|u1'",
            PixelType::U16 => "'<u2'",
            PixelType::U32 => "'<u4'",
            PixelType::F32 => "'<f4'",
        };
        let rows = format!(" {}, {}", shape.height, shape.width);
        let images = Array::create(images, pixel.into(), rows, shape.bytes(), overwrite)?;
        let beside = Array::create(sequences, "'<u8'".into(), String::new(), 8, overwrite)
            .and_then(|sequences| {
                Ok((sequences, Array::table(facts, &Record::COLUMNS[1..], overwrite)?))
            });
        let (sequences, facts) = beside.inspect_err(|_| drop(fs::remove_file(path)))?;
        files::remove(&missing_path)?;
        Ok(Self { images, sequences, facts, missing: None, missing_path, count: 0, holes: 0 })
    }

    /// The files for `run.npy`: itself, `run.sequences.npy`, `run.facts.npy` and `run.missing.npy`.
    /// Any other extension stays in the names, so that `scan.001` and `scan.002` share none.
    pub fn paths(path: &Path) -> [PathBuf; 4] {
        let beside = |ending: &str| match path.extension() {
            Some(extension) if extension == "npy" => path.with_extension(ending),
            _ => path.with_added_extension(ending),
        };
        [path.into(), beside("sequences.npy"), beside("facts.npy"), beside("missing.npy")]
    }

    /// Where the sequence numbers go.
    pub fn sequences_path(path: &Path) -> PathBuf {
        let [_, sequences, ..] = Self::paths(path);
        sequences
    }

    /// Appends one image of little-endian pixels. After an error, the images before it are intact.
    ///
    /// # Panics
    /// If `image` is not of the shape given to [`create`](Self::create).
    pub fn append(&mut self, record: &Record, image: &[u8]) -> io::Result<()> {
        assert_eq!(image.len(), self.images.row_bytes, "an image of another size");
        let (columns, holes) = (record.columns(), &record.facts.missing);
        self.sequences.write(self.count, bytemuck::cast_slice(&columns[..1]))?;
        self.facts.write(self.count, bytemuck::cast_slice(&columns[1..]))?;
        if !holes.is_empty() && self.missing.is_none() {
            let path = self.missing_path.clone();
            self.missing = Some(Array::table(path, &["image", "start", "stop"], false)?);
        }
        if let Some(missing) = &self.missing {
            let rows = holes.iter().map(|hole| [self.count, hole.start.into(), hole.end.into()]);
            missing.write(self.holes, bytemuck::cast_slice(&Vec::<[u64; 3]>::from_iter(rows)))?;
        }
        self.images.write(self.count, image)?;
        self.count += 1;
        self.holes += holes.len() as u64;
        Ok(())
    }

    /// The images appended so far.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Shows readers the images so far. It fails if a file has been deleted or replaced: with
    /// `NotFound` if that is the one with the images.
    pub fn commit(&mut self) -> io::Result<()> {
        self.images.ensure_intact()?;
        self.arrays().try_for_each(|(array, rows)| {
            array.ensure_intact().map_err(io::Error::other)?;
            array.write_header(rows)
        })
    }

    /// Completes the files and reports any error, which a drop cannot. Returns the image count.
    pub fn finish(mut self) -> io::Result<u64> {
        self.close()?;
        Ok(self.count)
    }

    /// Each array with its length. The images come last, so that none is seen without its record.
    fn arrays(&mut self) -> impl Iterator<Item = (&mut Array, u64)> {
        let Self { images, sequences, facts, missing, count, holes, .. } = self;
        let missing = missing.iter_mut().map(|array| (array, *holes));
        missing.chain([sequences, facts, images].map(|array| (array, *count)))
    }

    /// Also cuts off what a failed append left behind.
    fn close(&mut self) -> io::Result<()> {
        self.commit()?;
        self.arrays().try_for_each(|(array, rows)| array.truncate(rows))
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
    dtype: String,
    row_shape: String,
    row_bytes: usize,
    /// As it was last written.
    header: Vec<u8>,
}

impl Array {
    /// The magic number and version 1.0, which the length of the text follows.
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";

    fn create(
        path: PathBuf,
        dtype: String,
        row_shape: String,
        row_bytes: usize,
        overwrite: bool,
    ) -> io::Result<Self> {
        let file = files::create(&path, overwrite)?;
        let header = vec![0; (dtype.len() + 120).next_multiple_of(64)];
        let mut array = Self { file, path, dtype, row_shape, row_bytes, header };
        array.write_header(0).inspect_err(|_| drop(fs::remove_file(&array.path)))?;
        Ok(array)
    }

    /// An array whose rows have a `u64` under each of `names`.
    fn table(path: PathBuf, names: &[&str], overwrite: bool) -> io::Result<Self> {
        let fields = Vec::from_iter(names.iter().map(|name| format!("('{name}', '<u8')")));
        let dtype = format!("[{}]", fields.join(", "));
        Self::create(path, dtype, String::new(), 8 * names.len(), overwrite)
    }

    fn ensure_intact(&self) -> io::Result<()> {
        self.named(files::ensure_intact(&self.file, &self.header))
    }

    fn write_header(&mut self, rows: u64) -> io::Result<()> {
        let Self { dtype, row_shape, .. } = self;
        let text =
            format!("{{'descr': {dtype}, 'fortran_order': False, 'shape': ({rows},{row_shape})}}");
        let length = self.header.len() - Self::MAGIC.len() - 2;
        let text = format!("{text:width$}\n", width = length - 1);
        let header = [Self::MAGIC, &(length as u16).to_le_bytes(), text.as_bytes()].concat();
        self.named(self.file.write_all_at(&header, 0))?;
        self.header = header;
        Ok(())
    }

    /// Writes rows from `row` on.
    fn write(&self, row: u64, bytes: &[u8]) -> io::Result<()> {
        self.named(self.file.write_all_at(bytes, self.offset(row)))
    }

    fn truncate(&self, rows: u64) -> io::Result<()> {
        self.named(self.file.set_len(self.offset(rows)))
    }

    fn offset(&self, row: u64) -> u64 {
        self.header.len() as u64 + row * self.row_bytes as u64
    }

    fn named(&self, result: io::Result<()>) -> io::Result<()> {
        result.map_err(|error| files::error("write", &self.path, error))
    }
}
