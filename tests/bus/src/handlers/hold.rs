//! A handler that runs for as long as the host likes, so that no test depends on timing.
#![allow(unsafe_code)]

use sentinel_kernel::wire::HostWord;
use sentinel_kernel::{Atomics, Command, Fault, Handler};

use super::{Grid, On, Teamed};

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
            wait_for(self.latch, lanes);
        }
        W::team(lanes).barrier();
        Ok(())
    }
}

/// Has this lane of the grid wait for a latch.
#[derive(Command)]
pub struct HoldLane<'a>(pub Atomics<'a, u64>, pub u32);

impl Handler for HoldLane<'_> {
    type Scope = On<Grid>;

    fn run(self, lanes: &On<Grid>) -> Result<(), Fault> {
        if lanes.index() == self.1 as usize {
            wait_for(self.0, lanes);
        }
        Ok(())
    }
}

fn wait_for<W: Teamed>(latch: Atomics<'_, u64>, lanes: &On<W>) {
    // SAFETY: two atomic words, like `LatchWords`, which reaches them at the host's scope.
    unsafe { &*latch.view(lanes)[..2].as_ptr().cast::<LatchWords>() }.wait();
}
