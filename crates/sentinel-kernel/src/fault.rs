//! How a lane says that its command failed.

use core::panic::Location;

/// Why a command failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Cause {
    /// A lane returned a [`Fault`].
    Returned = 1,
    /// A lane panicked or ran out of stack.
    Panicked = 2,
    /// Some lanes waited at a barrier or reduction that others did not come to.
    Diverged = 3,
    /// The table has no handler with the command's opcode.
    UnknownOpcode = 4,
    /// The command waited for another queue, which had failed by then.
    Dependency = 5,
}

/// A handler's error. The host reports it with the handler's name, the command, and the file and
/// line where it was made.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub(crate) code: u32,
    pub(crate) message: &'static str,
    pub(crate) location: &'static Location<'static>,
}

impl Fault {
    /// A fault that tells the host `message`, or its last 256 bytes.
    #[track_caller]
    #[inline(always)]
    pub const fn new(message: &'static str) -> Self {
        Self { code: 0, message, location: Location::caller() }
    }

    /// Adds a number for the host, such as the index of a bad element.
    #[inline(always)]
    pub const fn with_code(self, code: u32) -> Self {
        Self { code, ..self }
    }

    /// Gives a fault with `message` unless `condition` holds.
    #[track_caller]
    #[inline(always)]
    pub const fn unless(condition: bool, message: &'static str) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(Self::new(message)) }
    }
}
