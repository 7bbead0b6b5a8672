//! The bytes of a file or a pipe, read without ever blocking on the pipe.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::libc::O_NONBLOCK;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::files;

/// Whether the bytes that were wanted are there.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Supply {
    Enough,
    /// Not yet.
    Starved,
    /// They never will be.
    Ended,
}

pub(super) struct Feed {
    file: File,
    path: PathBuf,
    is_pipe: bool,
    /// What has been read is `buffer[start..end]`, and `position` bytes were taken before it.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    position: u64,
}

impl Feed {
    /// Stays in the cache between the kernel's copy and ours.
    const BUFFER_BYTES: usize = 256 << 10;

    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, path) = match path.to_str() {
            Some("-") => (
                io::stdin().as_fd().try_clone_to_owned().map(File::from),
                "standard input".as_ref(),
            ),
            // Otherwise a FIFO would not open until it had a writer.
            _ => (File::options().read(true).custom_flags(O_NONBLOCK).open(path), path),
        };
        let file = file.map_err(|error| files::error("read", path, error))?;
        let is_pipe = !file.metadata().is_ok_and(|metadata| metadata.is_file());
        let buffer = vec![0; Self::BUFFER_BYTES];
        Ok(Self { file, path: path.into(), is_pipe, buffer, start: 0, end: 0, position: 0 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// What has been read and not taken.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Moves past `len` of the bytes.
    pub fn take(&mut self, len: usize) -> &[u8] {
        (self.start, self.position) = (self.start + len, self.position + len as u64);
        &self.buffer[self.start - len..self.start]
    }

    /// Reads until `len` bytes are at hand.
    pub fn want(&mut self, len: usize) -> io::Result<Supply> {
        while self.bytes().len() < len {
            if self.is_pipe && !self.wait(Duration::ZERO) {
                return Ok(Supply::Starved);
            }
            if self.start > 0 {
                self.buffer.copy_within(self.start..self.end, 0);
                (self.start, self.end) = (0, self.end - self.start);
            }
            // It grows with the bytes that come, not with what a length claims.
            if self.end == self.buffer.len() {
                self.buffer.resize(len.min(2 * self.end), 0);
            }
            match self.file.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(Supply::Ended),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Supply::Starved),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(files::error("read", &self.path, error)),
            }
        }
        Ok(Supply::Enough)
    }

    /// Waits until a read would not block, and returns whether that is so.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut polled = [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)];
        ppoll(&mut polled, Some(timeout.into()), None).is_ok_and(|ready| ready > 0)
    }
}
