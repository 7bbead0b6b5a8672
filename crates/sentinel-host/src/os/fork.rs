//! Telling a forked child from its parent, with no system call.
//!
//! A child shares its parent's rings and pinned buffers. It has none of the bus's threads, no CUDA,
//! and perhaps a lock that nobody will release. So there each call fails, and each drop does nothing.
#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::libc;

use crate::error::{Error, Result};

/// One more in a child than in its parent.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// The process that made something.
#[derive(Clone, Copy)]
pub struct Process(u32);

impl Process {
    pub fn current() -> Self {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            // SAFETY: the handler only touches an atomic.
            let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            assert_eq!(status, 0, "out of memory");
        });
        Self(GENERATION.load(Relaxed))
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }

    /// Fails in a child.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        if self.is_current() { Ok(()) } else { Err(Error::Forked) }
    }
}
