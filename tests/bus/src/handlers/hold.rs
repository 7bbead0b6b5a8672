//! A handler that runs for as long as the host likes, so that no test depends on timing.
#![allow(unsafe_code)]

use sentinel_kernel::wire::HostWord;
use sentinel_kernel::{Atomics, Fault, Handler};

use super::{On, Teamed};

/// Two words in pinned memory.
#[repr(C)]
pub struct LatchWords {
    /// Host: the waiters may go on.
    pub open: HostWord,
    /// Device: something has begun to wait.
    pub reached: HostWord,
}

impl LatchWords {
    /// Spins until the latch is open.
    pub fn wait(&self) {
        self.reached.release(1);
        while self.open.acquire() == 0 {
            #[cfg(not(target_os = "cuda"))]
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }
}

command!(
    /// Has its first lane wait for a latch, and that lane's team wait at a barrier.
    Hold(latch: Atomics<'a, u64>)
);

impl<W: Teamed> Handler for Hold<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        if lanes.index() == 0 {
            // SAFETY: two atomic words, like `LatchWords`, which reaches them at the host's scope.
            unsafe { &*self.latch.view(lanes)[..2].as_ptr().cast::<LatchWords>() }.wait();
        }
        W::team(lanes).barrier();
        Ok(())
    }
}
