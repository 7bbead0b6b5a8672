//! The GPU handlers of Sentinel's image pipeline.

#![no_std]
#![forbid(unsafe_code)]

pub mod pattern;
