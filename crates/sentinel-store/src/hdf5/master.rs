//! The file that joins a run's data files, by virtual datasets.

use std::path::Path;

use rust_hdf5::format::selection::UNLIMITED;
use rust_hdf5::{H5File, Hyperslab, RegularHyperslab, Result, Selection};
use sentinel_stream::Shape;

use super::layout::{GROUPS, Series, Text, create_whole};
use crate::destination::part;

/// What a master file maps.
#[derive(Clone, Copy)]
pub struct Parts {
    pub images_per_file: u64,
    /// The images in files that are closed.
    pub images: u64,
    /// How many files after those may yet come. Each counts for as many images as it has when the
    /// master is read, so the master stays right while they are written.
    pub open: u64,
}

/// Replaces the master file in one step.
pub fn write(path: &Path, shape: Shape, parts: Parts, texts: &[&Text]) -> Result<()> {
    create_whole(path, |hidden| {
        let file = H5File::options().no_locking().create(hidden)?;
        for (name, attributes) in GROUPS {
            let group =
                if name == "/" { file.root_group() } else { file.create_group(&name[1..])? };
            attributes.iter().try_for_each(|(name, value)| group.set_attr_string(name, value))?;
        }
        for text in texts {
            let dataset = file.new_dataset::<u8>().datatype(text.datatype()).scalar();
            dataset.create(text.path)?.write_raw_bytes(&text.bytes)?;
        }
        let Parts { images_per_file, images, open } = parts;
        for series in Series::all(shape) {
            let mut dataset = file.new_dataset::<u8>().datatype(series.datatype.clone());
            dataset = dataset.shape(series.dims(images)).fill_value_bytes(&series.absent);
            if open > 0 {
                dataset = dataset.max_shape(&series.max_dims());
            }
            for index in 0..images.div_ceil(images_per_file) + open {
                let first = index * images_per_file;
                let count = images.saturating_sub(first).min(images_per_file);
                let select =
                    |first| rows(&series, first, if count > 0 { count } else { UNLIMITED });
                // HDF5 reads a percent sign in a source's name as the start of a pattern.
                let source = part(path, index + 1);
                let name =
                    source.file_name().unwrap_or_default().to_string_lossy().replace('%', "%%");
                let inside = format!("/{}", series.path);
                dataset = dataset.virtual_mapping(
                    select(first),
                    &name,
                    &inside,
                    series.dims(count),
                    select(0),
                );
            }
            dataset.create(&series.path)?;
        }
        file.close_no_sync()
    })
}

fn rows(series: &Series, first: u64, count: u64) -> Selection {
    let rank = series.row.len() + 1;
    let (ones, mut start) = (vec![1; rank], vec![0; rank]);
    start[0] = first;
    let slab =
        RegularHyperslab { start, stride: ones.clone(), count: ones, block: series.dims(count) };
    Selection::Hyperslab { rank, form: Hyperslab::Regular(slab) }
}
