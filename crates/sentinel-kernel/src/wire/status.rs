//! The words in pinned memory through which the kernel answers. Each has one writer, and words
//! with different writers share no cache line.

use super::mirror::{MIRRORS, Mirror};
use crate::arch::{HostWord, opaque};

/// Keeps a value on a cache line, and an adjacent-line prefetch pair, of its own.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C, align(128))]
pub struct Line<T>(pub T);

impl<T> core::ops::Deref for Line<T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// The words that steer a bus's launches, which are numbered from 1.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct Signals {
    /// Host: launches up to this number should park.
    pub retire: Line<HostWord>,
    /// Kernel: launches up to this number have parked.
    pub ended: Line<HostWord>,
    /// Kernel: the latest launch that has had all its blocks running, and no goal.
    pub relievable: Line<HostWord>,
}

/// One queue's progress and failures.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct Status {
    /// Kernel: what has completed.
    pub progress: Line<Progress>,
    /// Kernel: the first failure that has not been acknowledged, if `errors` exceeds `acknowledged`.
    pub failure: Line<FailureRecord>,
    /// Kernel: the packets of the latest batch and, above their 16 bits, the nanoseconds it took.
    pub last_batch: Line<HostWord>,
    /// Host: the error count at the last acknowledgement.
    pub acknowledged: Line<HostWord>,
    /// Host: the packets that its last wait was for, up to [`GROUP`](super::GROUP), which polls look for.
    pub group: Line<HostWord>,
    /// Host: the command that it is waiting for.
    pub mirrors: [Line<Mirror>; MIRRORS],
    /// A CUDA stream: how many of the queue's waits for streams may pass.
    pub gate: Line<HostWord>,
}

impl Status {
    /// Whether a failure that nobody has acknowledged lies before `position`, which has completed.
    #[inline(always)]
    pub fn failed_before(&self, position: u64) -> bool {
        self.progress.errors.acquire() > self.acknowledged.acquire()
            && self.failure.position.acquire() < position
    }
}

/// What a waiter spins on.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct Progress {
    /// The position up to which packets have completed.
    pub completed: HostWord,
    /// The commands that have failed. A failure is counted before it shows as completed.
    pub errors: HostWord,
}

impl Progress {
    /// The position up to which packets have completed. Their writes are visible to the caller.
    #[inline(always)]
    pub fn completed(&self) -> u64 {
        self.completed.acquire()
    }
}

/// The details of one failure.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct FailureRecord {
    /// The position of the command's first packet.
    pub position: HostWord,
    /// Its opcode. For a failed dependency, the other queue's index.
    pub opcode: HostWord,
    /// A [`Cause`](crate::fault::Cause).
    pub cause: HostWord,
    /// The handler's own code.
    pub code: HostWord,
    /// The line in `file`.
    pub line: HostWord,
    /// The source file.
    pub file: Text,
    /// The handler's own message.
    pub message: Text,
    /// If not 0, the line in `other_file` of a second barrier that lanes waited at.
    pub other_line: HostWord,
    /// That barrier's source file.
    pub other_file: Text,
}

/// The last 256 bytes of a string, padded with zeros.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct Text([HostWord; 32]);

impl Text {
    pub(crate) fn store(&self, text: &str) {
        let skipped = text.len().saturating_sub(8 * self.0.len());
        let mut rest = text.as_bytes().get(skipped..).unwrap_or_default();
        // Rolled loops: the registers that this needs are taken from the lead's for good.
        for word in self.0.iter().take(opaque(32) as usize) {
            let (eight, later) = rest.split_at(rest.len().min(opaque(8) as usize));
            word.store(eight.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
            rest = later;
        }
    }

    /// The string's bytes.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let bytes = self.0.iter().flat_map(|word| word.load().to_le_bytes());
        bytes.take_while(|&byte| byte != 0)
    }
}

/// When a traced command ran, in nanoseconds of the device's clock.
#[cfg_attr(not(target_arch = "nvptx64"), derive(Default))]
#[repr(C)]
pub struct Span {
    /// The position after its first packet.
    pub after: HostWord,
    /// When its first lane started.
    pub start: HostWord,
    /// When that lane finished.
    pub end: HostWord,
}
