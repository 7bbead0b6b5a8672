//! Keeps a kernel on the device while there is work, but never for long.

mod context;
mod handshake;
mod kernel;
#[cfg(all(test, loom))]
mod loom_tests;
mod supervisor;
mod wait;
mod wakers;
mod wakeup;

#[cfg(feature = "cuda")]
pub use handshake::Goal;
pub use kernel::ResidentKernel;
pub use supervisor::Supervisor;
