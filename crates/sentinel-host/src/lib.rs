//! The host side of the Sentinel bus: one kernel stays resident on the GPU, and commands reach it
//! through a ring that the host writes.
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

// Each group uses only itself and those after it.

// The public API.
mod bus;
pub mod foreign;
mod inbox;
mod monitor;
mod queue;
mod session;
#[cfg(feature = "cuda")]
mod stream;

// What commands use.
mod buffer;
mod completion;
mod fence;
mod reply;
mod response;
mod trace;

// The kernel's launches, the queues' state, the memory under both, and the device.
mod residency;

mod state;

mod heap;

mod config;

mod backend;

// What every layer needs.
mod error;
mod limits;
mod memory;
mod os;

#[cfg(feature = "cuda")]
pub use backend::cuda::{CudaEvent, CudaStream, cust};
pub use backend::{Backend, DeviceInfo, Resources};
pub use buffer::{Anywhere, Buffer, Pinned, Slice, SliceMut};
pub use bus::Bus;
pub use completion::{Completion, Ticket};
pub use config::{Backoff, Config, Residency};
pub use error::{Cause, Error, Failure, Result};
pub use fence::Fence;
#[doc(hidden)]
pub use inbox::Inbox;
pub use limits::{FENCES, MAX_REPLIES};
pub use memory::Memory;
pub use monitor::{Monitor, Stats};
pub use os::{Scheduling, pause};
pub use queue::{Queue, Wave};
pub use reply::Reply;
pub use response::{Elements, Response};
pub use sentinel_kernel::wire::{MAX_LANES, MAX_QUEUES};
pub use sentinel_kernel::{MAX_LEN, Nop, Pod, Table};
pub use state::RingPlacement;
#[cfg(feature = "cuda")]
pub use stream::Loan;
