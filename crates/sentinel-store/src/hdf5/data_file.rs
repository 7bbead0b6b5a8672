//! One file with images in it.
//!
//! It is written in HDF5's single-writer, multiple-reader order, so it is whole after each commit
//! and stays so until the next.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::posix_fallocate;
use rust_hdf5::format::superblock::SuperblockV2V3;
use rust_hdf5::swmr::SwmrFileWriter;
use rust_hdf5::{FileLocking, FilterPipeline, Result};
use sentinel_stream::{Record, Shape, files};

use super::Chunks;
use super::layout::{GROUPS, Series, Text, create_whole};
use super::prefault::Prefault;

/// Rows in a chunk of a column.
const COLUMN_CHUNK: u64 = 512;
/// Room that is always left for a commit's indices and chunks of columns.
const MARGIN: u64 = 64 << 10;
/// More than an image adds to the columns and indices.
const ROW_BYTES: u64 = 128;
/// Room is taken in steps of up to this much, so that few calls take it.
const STEP: u64 = 4 << 20;

pub struct DataFile {
    writer: SwmrFileWriter,
    /// The same file, for what the library does not do.
    file: Arc<File>,
    /// As the last commit left it.
    superblock: Vec<u8>,
    prefault: Option<Prefault>,
    columns: Vec<usize>,
    mask: usize,
    pixels: usize,
    closing: Vec<usize>,
    image: [u64; 2],
    count: u64,
    /// The data ends before this, and the room that the disk has granted at that.
    used: u64,
    reserved: u64,
}

impl DataFile {
    pub fn create(path: &Path, shape: Shape, opening: &[Text]) -> Result<Self> {
        create_whole(path, |path| {
            // A lock would keep readers out, and some network file systems have none.
            let mut writer = SwmrFileWriter::create_with_locking(path, FileLocking::Disabled)?;
            for (group, attributes) in GROUPS {
                if let Some((parent, name)) = group.rsplit_once('/').filter(|_| group != "/") {
                    writer.create_group(if parent.is_empty() { "/" } else { parent }, name)?;
                }
                for (name, value) in attributes {
                    writer.set_group_attr_string(group, name, value)?;
                }
            }
            let mut write = |text: &Text| {
                writer.write_dataset_typed(text.path, text.datatype(), &[], &text.bytes)
            };
            opening.iter().try_for_each(|text| write(text).map(drop))?;
            let closing = Text::closing(None).iter().map(write).collect::<Result<_>>()?;

            let create = |series: Series| {
                let Series { path, datatype, row, .. } = &series;
                if row.is_empty() {
                    return writer.create_streaming_dataset_chunked::<u64>(
                        path,
                        &[],
                        &[COLUMN_CHUNK],
                    );
                }
                let (datatype, filter) = (datatype.clone(), FilterPipeline::bshuf_lz4());
                writer
                    .create_streaming_dataset_compressed_with_datatype(path, datatype, row, filter)
            };
            let mut columns: Vec<_> =
                Series::all(shape).into_iter().map(create).collect::<Result<_>>()?;
            let images = columns.split_off(Record::COLUMNS.len());
            writer.start_swmr()?;

            let file = Arc::new(File::options().read(true).write(true).open(path)?);
            let mut file = Self {
                writer,
                prefault: Prefault::new(&file),
                file,
                superblock: Vec::new(),
                columns,
                mask: images[0],
                pixels: images[1],
                closing,
                image: [shape.height as u64, shape.width as u64],
                count: 0,
                used: 0,
                reserved: 0,
            };
            file.commit()?;
            Ok(file)
        })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// If the disk is full, it fails before it has changed anything.
    pub fn append(&mut self, record: &Record, chunks: &Chunks) -> Result<()> {
        self.reserve((chunks.image().len() + chunks.mask().len()) as u64 + ROW_BYTES)?;
        // A whole image has no chunk in the mask, and so reads as false.
        if !chunks.mask().is_empty() {
            self.extend_mask()?;
            self.writer.append_frame_raw(self.mask, chunks.mask(), 0)?;
        }
        for (&column, value) in self.columns.iter().zip(record.columns()) {
            self.writer.append_frame(column, &value.to_le_bytes())?;
        }
        self.writer.append_frame_raw(self.pixels, chunks.image(), 0)?;
        self.count += 1;
        Ok(())
    }

    /// Shows readers the images so far.
    pub fn commit(&mut self) -> Result<()> {
        files::ensure_intact(&self.file, &self.superblock)?;
        self.extend_mask()?;
        self.writer.flush()?;
        // The library marks the file as open, and HDF5 would then refuse it to ordinary readers:
        // after a kill, for good. The file is whole, so the mark comes off again.
        let mut bytes = vec![0; SuperblockV2V3::size_for(8)];
        self.file.read_exact_at(&mut bytes, 0)?;
        let superblock =
            SuperblockV2V3 { file_consistency_flags: 0, ..SuperblockV2V3::decode(&bytes)? };
        self.used = superblock.end_of_file_address;
        self.superblock = superblock.encode();
        Ok(self.file.write_all_at(&self.superblock, 0)?)
    }

    pub fn close(mut self, counters: &str) -> Result<()> {
        for (&dataset, text) in self.closing.iter().zip(Text::closing(Some(counters))) {
            self.writer.write_dataset_raw(dataset, &text.bytes)?;
        }
        self.extend_mask()?;
        self.writer.close_no_sync()
    }

    fn extend_mask(&mut self) -> Result<()> {
        self.writer.set_extent(self.mask, &[self.count, self.image[0], self.image[1]])
    }

    /// Takes room on the disk beforehand, so that the library never runs out halfway through a change.
    fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        // The blocks of an index grow with the square root of its length.
        let needed = self.used + bytes + MARGIN + 512 * self.count.isqrt();
        if needed > self.reserved {
            let take = |end: u64| {
                let (start, length) = (self.reserved as i64, (end - self.reserved) as i64);
                posix_fallocate(&self.file, start, length).map(|()| end)
            };
            self.reserved = take(needed + STEP.min(self.used)).or_else(|_| take(needed))?;
            self.prefault.iter_mut().for_each(|prefault| prefault.stay_ahead_of(self.reserved));
        }
        self.used += bytes;
        Ok(())
    }
}
