use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use sentinel_host::Bus;
use sentinel_kernel::Serves;
use sentinel_stream::{Recorded, pin_thread};

use crate::compress::{Compressor, Shuffle};
use crate::runs::Runs;
use crate::writer::{Progress, Source, Writer};
use crate::{Error, Format, StoreConfig};

/// Writes images to files, in order. Readers see each within about a tenth of a second.
///
/// Appending never waits, so the disk never holds up packets. The images' slots bound the queue.
/// Dropping a store [finishes](Self::finish) it, with no word of an error.
pub struct Store<T> {
    images: Option<mpsc::Sender<T>>,
    progress: Arc<Progress>,
    /// Hears when the files exist, and ends once every image is given back.
    news: mpsc::Receiver<()>,
    /// Dropped to let the writer close the last file.
    may_close: Option<mpsc::Sender<()>>,
    writer: Option<JoinHandle<Result<(), Error>>>,
}

impl<T: Recorded> Store<T> {
    /// Creates the first run's files. HDF5 has the bits shuffled on `bus`, which the images' slots
    /// must belong to.
    ///
    /// `done` gets each image back, on the writer's thread, with whether it was written.
    pub fn open<Ops: Serves<Shuffle>>(
        bus: &Bus<Ops>,
        config: StoreConfig,
        done: impl FnMut(T, Result<(), &Error>) + Send + 'static,
    ) -> Result<Self, Error> {
        let (images, queue) = mpsc::channel();
        let source = match config.destination.format() {
            Format::Npy => Source::Plain(queue),
            Format::Hdf5 => Source::Compressed(Compressor::start(
                bus,
                config.shape,
                config.threads.get(),
                queue,
            )?),
        };
        let ((tell, news), (may_close, closing)) = (mpsc::channel(), mpsc::channel());
        let progress = Arc::<Progress>::default();
        let (shared, hold) = (progress.clone(), config.hold);
        let writer = thread::Builder::new().name("output".into()).spawn(move || {
            config.core.map(pin_thread).transpose()?;
            let mut writer = Writer::new(Runs::begin(config)?, hold, done, &shared);
            _ = tell.send(());
            let written = writer.run(source);
            drop(tell);
            _ = closing.recv();
            let closed = writer.runs.end_run();
            written.and(closed.map_err(Error::from))
        })?;
        let (images, may_close, writer) = (Some(images), Some(may_close), Some(writer));
        let mut store = Self { images, progress, news, may_close, writer };
        if store.news.recv().is_err() {
            store.close()?;
        }
        Ok(store)
    }

    /// Takes the next image.
    ///
    /// # Panics
    /// After [`drain`](Self::drain).
    pub fn append(&self, image: T) {
        // A writer that has gone has a panic for `finish` to pass on.
        drop(self.images.as_ref().expect("the store is not drained").send(image));
    }

    /// The images that readers can see.
    pub fn written(&self) -> u64 {
        self.progress.written.load(Ordering::Relaxed)
    }

    /// Whether it has stopped writing. [`finish`](Self::finish) says why.
    pub fn has_failed(&self) -> bool {
        self.progress.has_failed.load(Ordering::Relaxed)
            || self.writer.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits until every image is given back, and leaves the last file open for its counters.
    pub fn drain(&mut self) {
        self.images = None;
        _ = self.news.recv();
    }

    /// Writes the rest, closes the files, and returns the number of images in them.
    pub fn finish(mut self) -> Result<u64, Error> {
        self.close().map(|()| self.written())
    }
}

impl<T> Store<T> {
    fn close(&mut self) -> Result<(), Error> {
        (self.images, self.may_close) = (None, None);
        match self.writer.take().map(JoinHandle::join) {
            Some(Ok(outcome)) => outcome,
            Some(Err(panic)) if !thread::panicking() => std::panic::resume_unwind(panic),
            _ => Ok(()),
        }
    }
}

impl<T> Drop for Store<T> {
    fn drop(&mut self) {
        drop(self.close());
    }
}
