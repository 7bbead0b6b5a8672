//! Pages for a file on tmpfs, made ahead of its writer.
//!
//! Two thirds of a write to tmpfs is the making of pages, and writes to one file take turns. Page
//! faults do not, so other threads make the pages by mapping them.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use memmap2::{Advice, MmapOptions};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

const THREADS: usize = 3;
const PIECE: u64 = 2 << 20;
/// The most that is made ahead. Closing the file gives back what was not used.
const MAX_AHEAD: u64 = 32 << 20;

/// It is only a help: whatever fails here is left for the writer to find.
pub struct Prefault {
    file: Arc<File>,
    /// Started once the file is large enough to gain from them.
    threads: Vec<SyncSender<u64>>,
    /// Where the next piece starts.
    next: u64,
}

impl Prefault {
    /// `None` on any other file system.
    pub fn new(file: &Arc<File>) -> Option<Self> {
        let is_tmpfs = fstatfs(file).is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC);
        is_tmpfs.then(|| Self { file: file.clone(), threads: Vec::new(), next: 0 })
    }

    /// The writer has the file up to `reserved`.
    pub fn stay_ahead_of(&mut self, reserved: u64) {
        self.next = self.next.max(reserved.next_multiple_of(PIECE));
        while self.next + PIECE <= reserved + MAX_AHEAD.min(reserved / 2)
            && self.file.set_len(self.next + PIECE).is_ok()
        {
            self.threads.resize_with(THREADS, || start(self.file.clone()));
            _ = self.threads[(self.next / PIECE) as usize % THREADS].try_send(self.next);
            self.next += PIECE;
        }
    }
}

fn start(file: Arc<File>) -> SyncSender<u64> {
    let (pieces, offsets) = mpsc::sync_channel((MAX_AHEAD / PIECE) as usize / THREADS);
    let work = move || {
        for offset in offsets {
            let map =
                MmapOptions::new().offset(offset).len(PIECE as usize).map_raw_read_only(&*file);
            _ = map.and_then(|map| map.advise(Advice::PopulateRead));
        }
    };
    _ = thread::Builder::new().name("prefault".into()).spawn(work);
    pieces
}
