//! Every layout that the host and the kernel share, defined once.
//!
//! This is the contract between `sentinel-host` and the dispatcher; handlers need none of it.

mod context;
mod data;
mod fault_log;
mod grid;
#[cfg(all(test, loom))]
mod loom_tests;
mod mirror;
mod packet;
mod sizes;
mod status;

pub use crate::arch::{DeviceWord, HostWord, Link, Unit};
pub use crate::fault::Cause;
pub use context::*;
pub use data::*;
pub(crate) use fault_log::*;
pub use grid::*;
pub use mirror::*;
pub(crate) use packet::Pattern;
pub use packet::*;
pub use sizes::*;
pub use status::*;
