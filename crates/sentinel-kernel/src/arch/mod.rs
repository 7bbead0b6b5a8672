//! Everything that differs between a GPU and the CPU backend. Both halves export the same names.
#![allow(unsafe_code)]

#[cfg(not(target_arch = "nvptx64"))]
mod cpu;
#[cfg(not(target_arch = "nvptx64"))]
pub use cpu::*;

#[cfg(target_arch = "nvptx64")]
mod ptx;
#[cfg(target_arch = "nvptx64")]
pub use ptx::*;

mod link;
mod numbers;

pub use link::Link;
pub use numbers::*;

/// A word in pinned memory, which the host or another device may share.
pub type HostWord = Word<true>;
/// A word that only this GPU's blocks share.
pub type DeviceWord = Word<false>;
