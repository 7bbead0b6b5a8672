//! The limits that only the host has.

/// The number of fences on a bus.
pub const FENCES: usize = 256;

/// The most [`Reply`](crate::Reply) values that a queue can have at once.
pub const MAX_REPLIES: usize = 4096;
