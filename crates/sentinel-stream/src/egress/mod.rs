//! Sending images over UCX to receivers' GPU-accessible memory.

#[allow(dead_code, unused_imports)]
mod protocol;
pub mod wire;
