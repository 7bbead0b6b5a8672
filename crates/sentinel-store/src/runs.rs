//! The files of one run after another, and the count of the images that are safely in them.

use std::io;
use std::path::Path;

use sentinel_stream::npy::NpyWriter;
use sentinel_stream::{Recorded, files};

use crate::hdf5::{Chunks, Hdf5Writer};
use crate::{Error, Format, StoreConfig};

enum Files {
    Npy(Box<NpyWriter>),
    Hdf5(Box<Hdf5Writer>),
}

pub struct Runs {
    config: StoreConfig,
    /// `None` only after an error.
    files: Option<Files>,
    /// The run of the last image.
    run: Option<u64>,
    appended: u64,
    committed: u64,
    /// The images in files that are closed.
    closed: u64,
}

impl Runs {
    pub fn begin(config: StoreConfig) -> io::Result<Self> {
        let mut runs =
            Self { config, files: None, run: None, appended: 0, committed: 0, closed: 0 };
        runs.begin_run()?;
        Ok(runs)
    }

    /// The images that readers can see.
    pub fn committed(&self) -> u64 {
        self.committed
    }

    /// HDF5 needs the image's `chunks`.
    pub fn append(&mut self, image: &impl Recorded, chunks: Option<&Chunks>) -> Result<(), Error> {
        let (record, bytes) = (image.record(), image.slot().len_bytes());
        if bytes != self.config.shape.bytes() {
            let shape = self.config.shape;
            return Err(Error::Usage(format!("an image of {bytes} bytes is not {shape}")));
        }
        let is_new_run =
            self.run.replace(record.facts.run).is_some_and(|run| run != record.facts.run);
        if is_new_run && self.config.destination.is_pattern() {
            // The user may have taken a finished run's file away, which must not cost the next.
            let finished = Some(self.committed).filter(|count| *count == self.appended);
            match (self.end_run(), finished) {
                (Err(error), Some(count)) if error.kind() == io::ErrorKind::NotFound => {
                    self.committed = count;
                }
                (ended, _) => ended?,
            }
            self.closed = self.committed;
            self.begin_run()?;
        }
        if matches!(&self.files, Some(Files::Hdf5(writer)) if writer.is_full()) {
            self.commit()?;
            self.closed = self.committed;
        }
        match self.files.as_mut().expect("a store appends nothing after an error") {
            Files::Npy(writer) => writer.append(&record, &image.slot().pixels_as()?)?,
            Files::Hdf5(writer) => {
                if writer.is_full() {
                    writer.next_file(&(self.config.counters)())?;
                }
                writer.append(&record, chunks.expect("images for HDF5 are compressed"))?;
            }
        }
        self.appended += 1;
        Ok(())
    }

    /// Shows readers the images so far.
    pub fn commit(&mut self) -> io::Result<()> {
        let outcome = match &mut self.files {
            Some(Files::Npy(writer)) => writer.commit(),
            Some(Files::Hdf5(writer)) => writer.commit(),
            None => return Ok(()),
        };
        match outcome.as_ref().map_err(io::Error::kind) {
            Ok(()) => self.committed = self.appended,
            // The open file is gone, and its images with it.
            Err(io::ErrorKind::NotFound) => (self.files, self.committed) = (None, self.closed),
            Err(_) => {}
        }
        outcome
    }

    pub fn end_run(&mut self) -> io::Result<()> {
        self.commit()?;
        match self.files.take() {
            Some(Files::Npy(writer)) => writer.finish().map(drop),
            Some(Files::Hdf5(writer)) => writer.close(&(self.config.counters)()),
            None => Ok(()),
        }
    }

    fn begin_run(&mut self) -> io::Result<()> {
        let destination = &self.config.destination;
        loop {
            let path = destination.next_name()?;
            match self.create(&path) {
                // Another process has just taken the number.
                Err(error)
                    if error.kind() == io::ErrorKind::AlreadyExists && destination.is_pattern() => {
                }
                files => {
                    self.files = Some(files?);
                    (self.config.on_run)(&path);
                    return Ok(());
                }
            }
        }
    }

    fn create(&self, path: &Path) -> io::Result<Files> {
        let StoreConfig { destination, shape, settings, .. } = &self.config;
        if destination.format() == Format::Npy {
            return Ok(Files::Npy(NpyWriter::create(path, *shape, destination.overwrite)?.into()));
        }
        // A master would take an older run's data files for its own.
        for file in destination.existing(path)? {
            if destination.overwrite { files::remove(&file)? } else { Err(files::exists(&file))? }
        }
        // This claims the name, against any other process.
        files::create(path, false)?;
        let writer = Hdf5Writer::create(path, *shape, destination.images_per_file, settings);
        Ok(Files::Hdf5(writer.inspect_err(|_| drop(files::remove(path)))?.into()))
    }
}
