//! File errors that name the file, and creation that spares an existing one.

use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) fn create(path: &Path, overwrite: bool) -> io::Result<File> {
    let file = if overwrite { File::create(path) } else { File::create_new(path) };
    file.map_err(|cause| match cause.kind() {
        kind @ io::ErrorKind::AlreadyExists => {
            let message = format!("{} exists; pass --overwrite to replace it", path.display());
            io::Error::new(kind, message)
        }
        _ => error("create", path, cause),
    })
}

pub(crate) fn error(verb: &str, path: &Path, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display()))
}

/// The innermost error's message, which is the one that names what went wrong.
pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
