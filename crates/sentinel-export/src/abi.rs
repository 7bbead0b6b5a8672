//! The header's constants and types.

use std::ffi::c_int;

/// The opcode that does nothing.
pub const SC_OP_NOP: u8 = 0x00;
/// The opcode after which the bus takes no more commands. `sc_shutdown` must still be called.
pub const SC_OP_SHUTDOWN: u8 = 0x01;
/// The first opcode of a handler. Those from 2 up to here are reserved, and count as errors.
pub const SC_OP_USER_BASE: u8 = 0x10;

/// No flag.
pub const SC_FLAG_NONE: u8 = 0x00;
/// Adds 1 to the command's fence when it has finished, well or badly.
pub const SC_FLAG_FENCE_SIGNAL: u8 = 0x01;

/// The capacity that 0 stands for.
pub const SC_RING_CAPACITY_DEFAULT: u32 = 4096;
/// The number of fences.
pub const SC_FENCE_SLOTS: u32 = 256;

const _: () = assert!(SC_FENCE_SLOTS as usize == sentinel_host::FENCES);

/// Success.
pub const SC_OK: c_int = 0;
/// `sc_init` has not been called, or `sc_shutdown` has since.
pub const SC_ERR_NOT_INITIALIZED: c_int = -1;
/// `sc_init` or `sc_launch` was called twice.
pub const SC_ERR_ALREADY_RUNNING: c_int = -2;
/// The ring has no room, and the command was not submitted.
pub const SC_ERR_RING_FULL: c_int = -3;
/// The device or a setting cannot be used.
pub const SC_ERR_CUDA_FAILURE: c_int = -5;
/// A wait ran out of time.
pub const SC_ERR_TIMEOUT: c_int = -6;
/// The fence's number is not below `SC_FENCE_SLOTS`.
pub const SC_ERR_INVALID_FENCE: c_int = -7;
/// No more commands will run, after a shutdown or a GPU fault.
pub const SC_ERR_KERNEL_DEAD: c_int = -10;

/// The bus's counters.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ScStats {
    /// Commands that have finished, well or badly.
    pub commands_processed: u64,
    /// Commands that have failed.
    pub commands_errors: u64,
    /// The device's time for each command of the latest batch.
    pub last_dispatch_ns: u64,
    /// The time since `sc_launch`.
    pub kernel_uptime_ns: u64,
}
