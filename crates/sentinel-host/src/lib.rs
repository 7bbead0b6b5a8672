//! The host side of the Sentinel bus: one kernel stays resident on the GPU, and commands reach it
//! through a ring in pinned memory.
//!
//! Open a [`Bus`] on a table of handlers (see `sentinel-kernel`), make [`Buffer`]s, and
//! [`submit`](Queue::submit) commands.
//!
//! ```
//! use sentinel_host::{Backend, Bus, Config};
//! use sentinel_ops::{Ops, Saxpy};
//!
//! let mut bus = Bus::<Ops>::open_with(Config { backend: Backend::Cpu, ..Config::default() })?;
//! let x = bus.upload(&[1.0; 1024])?;
//! let mut y = bus.pinned(&[0.5; 1024])?;
//! bus.submit(Saxpy { a: 2.0, x: x.read(), y: y.write() })?;
//! assert_eq!(y.as_slice()?, [2.5; 1024]); // waits for the command
//! # Ok::<(), sentinel_host::Error>(())
//! ```
//!
//! - Commands on a [`Queue`] take effect in order, and each sees the writes of those before it.
//! - A buffer remembers its last use on each queue. Host access, reuse of its memory and a
//!   conflicting use on another queue all wait for that.
//! - A failure is sticky: each wait or read at or after it fails until it is
//!   [acknowledged](Queue::acknowledge).
//! - The kernel parks within a time limit and is launched again while there is work, so other CUDA
//!   code may free memory, synchronize and load modules. See [`Residency`].

mod backend;
mod buffer;
mod bus;
mod channel;
mod completion;
mod config;
mod error;
mod fence;
pub mod foreign;
mod monitor;
mod queue;
mod reply;
mod residency;
mod scheduling;
mod shared;
#[cfg(feature = "cuda")]
mod stream;
mod sync;
mod tally;
mod trace;
mod wait;

pub use backend::{Backend, DeviceInfo};
pub use buffer::{Anywhere, Buffer, Memory, Pinned, Slice, SliceMut};
pub use bus::Bus;
pub use completion::{Completion, Ticket};
pub use config::{Backoff, Config, Residency};
#[cfg(feature = "cuda")]
pub use cust;
pub use error::{Cause, Error, Failure, Result};
pub use fence::{FENCES, Fence};
pub use monitor::{Monitor, Stats};
pub use queue::{Queue, Wave};
pub use reply::{MAX_REPLIES, Reply};
pub use scheduling::Scheduling;
pub use sentinel_kernel::wire::{MAX_LANES, MAX_QUEUES};
pub use sentinel_kernel::{MAX_LEN, Nop, Pod, Table};
#[cfg(feature = "cuda")]
pub use stream::{CudaStream, Loan};
