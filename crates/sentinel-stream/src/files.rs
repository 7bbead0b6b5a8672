//! File errors that name the file, and creation that spares an existing one.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

/// Creates a file, which must be new unless `overwrite` is set.
pub fn create(path: &Path, overwrite: bool) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(true).create_new(!overwrite);
    options.open(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => exists(path),
        _ => error("create", path, cause),
    })
}

/// The error for a file that is in the way.
pub fn exists(path: &Path) -> io::Error {
    let message = format!("{} exists; pass --overwrite to replace it", path.display());
    io::Error::new(io::ErrorKind::AlreadyExists, message)
}

/// Removes a file, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match std::fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(error("remove", path, cause)),
        _ => Ok(()),
    }
}

/// Fails with `NotFound` if an open file has no name left, or no longer starts with `header`. One
/// that was only renamed still reaches its user.
pub fn ensure_intact(file: &File, header: &[u8]) -> io::Result<()> {
    let (found, mut start) = (file.metadata()?, vec![0; header.len()]);
    if found.nlink() > 0 && found.len() >= header.len() as u64 {
        file.read_exact_at(&mut start, 0)?;
    }
    match start == header {
        true => Ok(()),
        false => Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted or replaced")),
    }
}

/// Says what could not be done to which file.
pub fn error(verb: &str, path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display()))
}

/// The innermost error's message, which is the one that names what went wrong.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
