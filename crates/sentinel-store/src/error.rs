use std::io;

/// Why a store could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    File(#[from] io::Error),
    #[error(transparent)]
    Bus(#[from] sentinel_host::Error),
    #[error(transparent)]
    Stream(#[from] sentinel_stream::Error),
}
