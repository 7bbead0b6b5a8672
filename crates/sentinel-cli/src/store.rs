//! `--output`, as `sentinel pipeline` and `sentinel receive` share it.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use sentinel_store::{Destination, Format, StoreConfig};
use sentinel_stream::Shape;
use sentinel_watch::Watch;
use serde_json::Value;

use crate::invocation;

#[derive(clap::Args)]
#[command(next_help_heading = "Output", about = None, long_about = None)]
pub struct StoreArgs {
    /// Write the images to FILE.h5 or FILE.npy. With {n} in the name, each run takes the next number
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace its files if they exist
    #[arg(long)]
    overwrite: bool,
    /// Spread an HDF5 run over data files of this many images, which FILE.h5 joins
    #[arg(long, value_name = "N")]
    images_per_file: Option<NonZeroU64>,
    /// The threads that compress HDF5 [default: all cores but two, from 1 to 8]
    #[arg(long, value_name = "N")]
    output_threads: Option<NonZeroUsize>,
    /// Pin the thread that writes to this core
    #[arg(long, value_name = "CORE")]
    output_core: Option<usize>,
}

/// An output that has been checked, and has no file yet.
#[derive(Clone)]
pub struct Plan {
    destination: Destination,
    threads: Option<NonZeroUsize>,
    core: Option<usize>,
}

impl StoreArgs {
    /// Finds what would make the writing fail: finding out later would cost images.
    pub fn plan(&self) -> Result<Option<Plan>> {
        let Self { overwrite, images_per_file, output_threads: threads, output_core: core, .. } =
            *self;
        let Some(path) = &self.output else {
            let given = [
                (overwrite, "--overwrite"),
                (images_per_file.is_some(), "--images-per-file"),
                (threads.is_some(), "--output-threads"),
                (core.is_some(), "--output-core"),
            ];
            return refuse_without("--output", &given).map(|()| None);
        };
        let destination = Destination::new(path, overwrite, images_per_file)?;
        let inputs = invocation::get().inputs.iter().map(PathBuf::as_path);
        inputs.chain([Path::new("/dev/stdin")]).try_for_each(|input| destination.spare(input))?;
        let is_compressed = destination.format() == Format::Hdf5;
        ensure!(is_compressed || threads.is_none(), "--output-threads needs an HDF5 output");
        Ok(Some(Plan { destination, threads, core }))
    }
}

/// Fails for the first of `flags` that is given.
pub fn refuse_without(needed: &str, flags: &[(bool, &str)]) -> Result<()> {
    flags.iter().try_for_each(|(is_given, flag)| {
        ensure!(!is_given, "{flag} needs {needed}");
        Ok(())
    })
}

impl Plan {
    /// Whether the host reads the slots themselves. For HDF5, the GPU does.
    pub fn is_read_by_host(&self) -> bool {
        self.destination.format() == Format::Npy
    }

    pub fn config(self, shape: Shape, watch: &Watch) -> StoreConfig {
        let (usual, board) = (StoreConfig::new(self.destination, shape), watch.board());
        StoreConfig {
            threads: self.threads.unwrap_or(usual.threads),
            core: self.core,
            settings: Value::from(invocation::get().settings.clone()).to_string(),
            counters: Box::new(move || board.to_json()),
            on_run: Box::new(|path| log!("writing {}", path.display())),
            ..usual
        }
    }
}
