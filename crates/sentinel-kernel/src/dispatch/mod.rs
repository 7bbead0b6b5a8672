//! The resident kernel.
//!
//! Each block has three roles, which hand work to each other at named barriers:
//!
//! - The *fetchers*, four warps, read packets from a ring into one of two buffers.
//! - The *workers*, the block's lanes, run the commands in the other.
//! - The *lead*, one thread, directs both, publishes completions and decides when to park.
//!
//! So fetching overlaps running, and a slow command delays neither the news of earlier ones nor the
//! decision to park. A worker that panics takes only the workers with it. A role reads the others'
//! messages in [`block`](crate::block), and imports nothing of theirs.

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
mod fetch;
#[cfg(target_arch = "nvptx64")]
mod gpu;
mod lead;
mod roles;
mod worker;

#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::CpuBlock;
#[cfg(target_arch = "nvptx64")]
pub use roles::run;
