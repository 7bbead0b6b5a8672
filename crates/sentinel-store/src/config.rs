use std::num::NonZeroUsize;
use std::path::Path;
use std::thread;

use sentinel_stream::Shape;

use crate::Destination;

/// How a [`Store`](crate::Store) behaves. Start from [`new`](Self::new).
pub struct StoreConfig {
    /// The files.
    pub destination: Destination,
    /// The size and pixel type of the images.
    pub shape: Shape,
    /// With `None`, an image is given back as soon as it is written. With a number, it is given
    /// back only once a reader can see it, and readers are shown the images whenever that many wait.
    pub hold: Option<NonZeroUsize>,
    /// The threads that compress HDF5 chunks. By default all cores but two, from 1 to 8.
    pub threads: NonZeroUsize,
    /// The core for the thread that writes.
    pub core: Option<usize>,
    /// JSON for `/entry/sentinel/settings`.
    pub settings: String,
    /// Gives JSON of at most 16 KiB for `/entry/sentinel/counters`, whenever a file is closed.
    pub counters: Box<dyn Fn() -> String + Send>,
    /// Hears the name of each run's file once it exists.
    pub on_run: Box<dyn Fn(&Path) + Send>,
}

impl StoreConfig {
    /// The defaults.
    pub fn new(destination: Destination, shape: Shape) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self {
            destination,
            shape,
            hold: None,
            threads: NonZeroUsize::MIN.saturating_add(cores.saturating_sub(3).min(7)),
            core: None,
            settings: "{}".into(),
            counters: Box::new(|| "{}".into()),
            on_run: Box::new(|_| {}),
        }
    }
}
