//! Which commands need a fence between the host's writes to a pinned buffer and their packet.
//!
//! A packet for a ring in device memory can pass the stores before it, and a fence costs as much as
//! twenty submits. So only the first command after a write takes one. Another thread's writes need
//! none: on x86, they were visible everywhere before this thread could learn that they were over.

use std::sync::atomic::Ordering::Relaxed;

use crate::os::sync::AtomicU64;

const NONE: u64 = 0;
/// The whole buffer was borrowed for writing, so that was over before any handle could be made.
const FINISHED: u64 = 1;
/// A part was. Its writes may come after any command on another part.
const ANY_TIME: u64 = 2;

pub struct HostWrites(AtomicU64);

impl HostWrites {
    pub fn new(any: bool) -> Self {
        Self(AtomicU64::new(if any { FINISHED } else { NONE }))
    }

    /// Notes that the host is about to write all of the buffer, or a part.
    #[inline]
    pub fn note(&self, whole: bool) {
        let level = if whole { FINISHED } else { ANY_TIME };
        if self.0.load(Relaxed) < level {
            self.0.store(level, Relaxed);
        }
    }

    /// Whether the caller must fence before it sends a command on the buffer.
    #[inline(always)]
    pub fn take(&self) -> bool {
        match self.0.load(Relaxed) {
            NONE => false,
            _ => {
                // Another thread may be borrowing a part just now.
                let _ = self.0.compare_exchange(FINISHED, NONE, Relaxed, Relaxed);
                true
            }
        }
    }
}

/// A direct store is a relaxed one here, and its fence a release fence.
#[cfg(all(test, loom))]
mod loom_tests {
    use std::sync::Arc;
    use std::sync::atomic::Ordering::{Acquire, Release};

    use loom::sync::atomic::fence;

    use super::*;

    struct Bus {
        writes: HostWrites,
        buffer: AtomicU64,
        packet: AtomicU64,
    }

    impl Bus {
        /// Sends a command that expects at least `value` in the buffer. Gives whether it fenced.
        fn submit(&self, value: u64) -> bool {
            let fences = self.writes.take();
            if fences {
                fence(Release);
            }
            self.packet.store(value, Relaxed);
            fences
        }
    }

    fn check(host: fn(&Bus)) {
        loom::model(move || {
            let (buffer, packet) = Default::default();
            let bus = Arc::new(Bus { writes: HostWrites::new(false), buffer, packet });
            let device = Arc::clone(&bus);
            let device = loom::thread::spawn(move || {
                let expected = device.packet.load(Acquire);
                assert!(device.buffer.load(Relaxed) >= expected);
            });
            host(&bus);
            device.join().unwrap();
        });
    }

    #[test]
    fn one_fence_serves_every_command_until_the_next_write() {
        check(|bus| {
            for value in 1..=2 {
                bus.writes.note(true);
                bus.buffer.store(value, Relaxed);
                assert_eq!([bus.submit(value), bus.submit(value)], [true, false]);
            }
        });
    }

    #[test]
    fn a_part_may_be_written_after_a_command_on_another() {
        check(|bus| {
            bus.writes.note(false);
            bus.submit(0);
            bus.buffer.store(1, Relaxed);
            bus.submit(1);
        });
    }
}
