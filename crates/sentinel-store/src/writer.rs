//! The thread that writes: when it commits, and when it gives images back.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use sentinel_stream::Recorded;

use crate::Error;
use crate::compress::Compressor;
use crate::runs::Runs;

/// The longest that a written image stays hidden from readers.
const COMMIT_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Progress {
    pub written: AtomicU64,
    pub has_failed: AtomicBool,
}

pub enum Source<T> {
    Plain(Receiver<T>),
    Compressed(Compressor<T>),
}

pub struct Writer<'a, T, Done> {
    pub runs: Runs,
    hold: Option<NonZeroUsize>,
    done: Done,
    progress: &'a Progress,
    /// Images that wait for a commit, each with the count of committed images that includes it.
    held: VecDeque<(u64, T)>,
    appended: u64,
    /// When the next commit is due, if one is.
    due: Option<Instant>,
}

impl<'a, T: Recorded, Done: FnMut(T, Result<(), &Error>)> Writer<'a, T, Done> {
    pub fn new(runs: Runs, hold: Option<NonZeroUsize>, done: Done, progress: &'a Progress) -> Self {
        Self { runs, hold, done, progress, held: VecDeque::new(), appended: 0, due: None }
    }

    /// Goes on until `source` ends. After an error, it only gives the images back.
    pub fn run(&mut self, mut source: Source<T>) -> Result<(), Error> {
        let written = self.write_all(&mut source);
        let written = written.and(self.commit());
        if let Err(error) = &written {
            self.progress.has_failed.store(true, Ordering::Relaxed);
            self.held.drain(..).for_each(|(_, image)| (self.done)(image, Err(error)));
            match source {
                Source::Plain(images) => {
                    images.iter().for_each(|image| (self.done)(image, Err(error)))
                }
                Source::Compressed(mut compressor) => {
                    while let Ok((image, staging, _)) = compressor.next(Duration::MAX) {
                        compressor.reuse(staging);
                        (self.done)(image, Err(error));
                    }
                }
            }
        }
        written
    }

    fn write_all(&mut self, source: &mut Source<T>) -> Result<(), Error> {
        loop {
            let patience =
                self.due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            match self.write_next(source, patience) {
                Ok((image, Ok(()))) => {
                    self.appended += 1;
                    self.due.get_or_insert_with(|| Instant::now() + COMMIT_DELAY);
                    match self.hold {
                        Some(_) => self.held.push_back((self.appended, image)),
                        None => (self.done)(image, Ok(())),
                    }
                }
                Ok((image, Err(error))) => {
                    self.held.push_back((u64::MAX, image));
                    return Err(error);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            if patience.is_zero() || self.hold.is_some_and(|most| self.held.len() >= most.get()) {
                self.commit()?;
            }
        }
    }

    fn write_next(
        &mut self,
        source: &mut Source<T>,
        patience: Duration,
    ) -> Result<(T, Result<(), Error>), RecvTimeoutError> {
        match source {
            Source::Plain(images) => {
                let image = images.recv_timeout(patience)?;
                let outcome = self.runs.append(&image, None);
                Ok((image, outcome))
            }
            Source::Compressed(compressor) => {
                let (image, staging, made) = compressor.next(patience)?;
                let outcome = made.map_err(Error::from);
                let outcome =
                    outcome.and_then(|()| self.runs.append(&image, Some(&staging.chunks)));
                compressor.reuse(staging);
                Ok((image, outcome))
            }
        }
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.due = None;
        let outcome = self.runs.commit();
        let committed = self.runs.committed();
        self.progress.written.store(committed, Ordering::Relaxed);
        while let Some((_, image)) = self.held.pop_front_if(|(count, _)| *count <= committed) {
            (self.done)(image, Ok(()));
        }
        Ok(outcome?)
    }
}
