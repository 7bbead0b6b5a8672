//! A run as one HDF5 file, or as several and a master file.

mod chunks;
mod data_file;
mod layout;
mod master;
mod prefault;

use std::io;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rust_hdf5::Hdf5Error;
use sentinel_stream::{Record, Shape, files};

pub use self::chunks::Chunks;
use self::data_file::DataFile;
use self::layout::Text;
use self::master::Parts;
use crate::destination::part;

/// A master maps at least this many files to come. A reader that follows looks for each of them.
const MAPPED_AHEAD: u64 = 128;

pub struct Hdf5Writer {
    path: PathBuf,
    shape: Shape,
    opening: [Text; 3],
    /// `None` only after the next data file could not be made.
    file: Option<DataFile>,
    /// With a master file: what has been closed, and what it maps beyond that.
    parts: Option<Parts>,
}

impl Hdf5Writer {
    /// Replaces whatever is at `path`.
    pub fn create(
        path: &Path,
        shape: Shape,
        images_per_file: Option<NonZeroU64>,
        settings: &str,
    ) -> io::Result<Self> {
        // No run is longer, and the rows of the files to come must be countable.
        let parts = images_per_file.map(|count| Parts {
            images_per_file: count.get().min(1 << 32),
            images: 0,
            open: 0,
        });
        let opening = Text::opening(settings, SystemTime::now());
        let mut writer = Self { path: path.into(), shape, opening, file: None, parts };
        writer.begin_file()?;
        Ok(writer)
    }

    /// Whether the next image needs [`next_file`](Self::next_file).
    pub fn is_full(&self) -> bool {
        let count = self.file.as_ref().map(DataFile::count);
        self.parts.is_some_and(|parts| count == Some(parts.images_per_file))
    }

    pub fn next_file(&mut self, counters: &str) -> io::Result<()> {
        self.close_file(counters)?;
        self.begin_file()
    }

    pub fn append(&mut self, record: &Record, chunks: &Chunks) -> io::Result<()> {
        let file = self.file.as_mut().expect("a store appends nothing after an error");
        file.append(record, chunks).map_err(|error| named(&self.data_path(), error))
    }

    /// Shows readers the images so far.
    pub fn commit(&mut self) -> io::Result<()> {
        let committed = self.file.as_mut().map_or(Ok(()), DataFile::commit);
        committed.map_err(|error| named(&self.data_path(), error))
    }

    pub fn close(mut self, counters: &str) -> io::Result<()> {
        self.close_file(counters)?;
        match self.parts {
            // A virtual dataset needs a source, so that of an empty run stays open.
            Some(parts) => self
                .write_master(Parts { open: (parts.images == 0).into(), ..parts }, Some(counters)),
            None => Ok(()),
        }
    }

    fn data_path(&self) -> PathBuf {
        match self.parts {
            Some(parts) => part(&self.path, parts.images / parts.images_per_file + 1),
            None => self.path.clone(),
        }
    }

    fn begin_file(&mut self) -> io::Result<()> {
        // Mapping as many files again keeps the rewriting of masters in proportion to the run.
        if let Some(parts @ Parts { open: 0, images, images_per_file }) = self.parts {
            let parts = Parts { open: (images / images_per_file).max(MAPPED_AHEAD), ..parts };
            self.write_master(parts, None)?;
            self.parts = Some(parts);
        }
        let path = self.data_path();
        let file = DataFile::create(&path, self.shape, &self.opening);
        self.file = Some(file.map_err(|error| named(&path, error))?);
        Ok(())
    }

    fn close_file(&mut self, counters: &str) -> io::Result<()> {
        let Some(file) = self.file.take() else {
            return Ok(());
        };
        let (path, count) = (self.data_path(), file.count());
        if let Some(parts) = &mut self.parts {
            (parts.images, parts.open) = (parts.images + count, parts.open - 1);
        }
        file.close(counters).map_err(|error| named(&path, error))
    }

    fn write_master(&self, parts: Parts, counters: Option<&str>) -> io::Result<()> {
        let closing = Text::closing(counters);
        let texts = Vec::from_iter(self.opening.iter().chain(&closing));
        master::write(&self.path, self.shape, parts, &texts)
            .map_err(|error| named(&self.path, error))
    }
}

fn named(path: &Path, error: Hdf5Error) -> io::Error {
    match error {
        Hdf5Error::Io(cause) => files::error("write", path, cause),
        other => files::error("write", path, io::Error::other(other.to_string())),
    }
}
