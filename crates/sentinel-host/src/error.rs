//! The one error type.

use std::fmt;
use std::time::Duration;

pub use sentinel_kernel::wire::Cause;
use sentinel_kernel::wire::MAX_QUEUES;

use crate::limits::{FENCES, MAX_REPLIES};
use crate::memory::Memory;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Anything that can go wrong on a bus. Each message says what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NVIDIA driver is missing or does not start.
    #[error("no working NVIDIA driver ({0}): install one, or choose the CPU backend")]
    NoDriver(String),
    /// The driver cannot compile the handlers' PTX.
    #[error(
        "the NVIDIA driver supports CUDA {major}.{minor}, too old for the handlers' PTX: install driver 550 (CUDA 12.4) or later"
    )]
    DriverTooOld {
        /// The major CUDA version that the driver supports.
        major: u32,
        /// The minor one.
        minor: u32,
    },
    /// There is no GPU with the chosen number.
    #[error(
        "there is no GPU {device}: {count} visible, numbered from 0; check the device setting and CUDA_VISIBLE_DEVICES"
    )]
    NoSuchDevice {
        /// The number that was asked for.
        device: u32,
        /// How many GPUs the process can see.
        count: u32,
    },
    /// This build or this device cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
    /// A setting or an argument is out of range.
    #[error("{0}")]
    Invalid(String),
    /// An allocation failed.
    #[error("out of {memory} memory, asking for {bytes} bytes: drop buffers or ask for less")]
    OutOfMemory {
        /// Where.
        memory: Memory,
        /// How much.
        bytes: usize,
    },
    /// The ring has no room, and the command was not submitted.
    #[error("the ring is full: try again, use `submit` to wait for room, or raise the capacity")]
    Full,
    /// A wait ran out of time. Nothing was cancelled.
    #[error(
        "timed out after {0:?}: wait again or for longer, and check for a handler that never ends"
    )]
    Timeout(Duration),
    /// A command failed, at or before the one that was waited for.
    #[error("{0}; results from it on are not valid until the queue's failure is acknowledged")]
    Failed(Box<Failure>),
    /// A reply or a buffer's contents came at or after a failure that has since been acknowledged.
    #[error(
        "the result came at or after a failed command, so it is not valid: send the command again"
    )]
    Spoiled,
    /// A buffer, ticket or fence was used with a bus or queue that it does not belong to.
    #[error("the {0} belongs to another bus or queue: use it with the one that made it")]
    NotOurs(&'static str),
    /// Every queue is in use.
    #[error("a bus has at most {MAX_QUEUES} queues: drop one, or open another bus")]
    TooManyQueues,
    /// Too many replies are held at once.
    #[error("a queue holds at most {MAX_REPLIES} replies at once: take or drop some")]
    TooManyReplies,
    /// The results that are held leave no room for another.
    #[error("the queue's results leave no room for another: drop some, or raise the capacity")]
    TooManyResults,
    /// There is no fence with that number.
    #[error("there is no fence {0}: use a number below {FENCES}")]
    NoSuchFence(usize),
    /// The bus was closed with commands unfinished.
    #[error(
        "the bus was closed before the command finished: shut down with a longer timeout, and check for a handler that never ends"
    )]
    Closed,
    /// The device's context was destroyed under the bus, with its memory.
    #[error(
        "the device was reset while the bus was open: drop the bus and its buffers, and open another"
    )]
    Reset,
    /// The call came from a forked child. The bus and CUDA serve only the process that started them.
    #[error(
        "this process is a fork of the one that started the bus or CUDA: use them only there, or start the child afresh, as Python's `spawn` does"
    )]
    Forked,
    /// The driver reported an error. After a GPU fault, every call on the device does.
    #[error(
        "{call} failed with {name}; after a GPU fault, restart the process and look for it with compute-sanitizer"
    )]
    Driver {
        /// The driver function.
        call: &'static str,
        /// The error's name.
        name: String,
    },
    /// The operating system refused something.
    #[error("{0}")]
    System(String),
}

/// A command that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The index of its queue.
    pub queue: usize,
    /// Its [`Ticket::number`](crate::Ticket::number).
    pub command: u64,
    /// Its handler's name, as the table spells it. Empty if it has none.
    pub handler: &'static str,
    /// Its opcode. For [`Cause::Dependency`], the index of the queue that failed first.
    pub opcode: u32,
    /// Why it failed.
    pub cause: Cause,
    /// The message of the handler's `Fault` or, on the CPU backend, of its panic. For lanes at
    /// different barriers, the place of the second.
    pub message: String,
    /// The code of the handler's `Fault`.
    pub code: u32,
    /// The source file of the fault, panic or barrier.
    pub file: String,
    /// The line in that file.
    pub line: u32,
    /// How many commands have failed on the queue since the last acknowledgement, this one included.
    pub count: u64,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, command, handler, opcode, message, code, file, line, .. } = self;
        write!(f, "command {command} on queue {queue} failed: ")?;
        match self.cause {
            Cause::Returned if *code == 0 => {
                write!(f, "{handler} said \"{message}\" at {file}:{line}")
            }
            Cause::Returned => {
                write!(f, "{handler} said \"{message}\" (code {code}) at {file}:{line}")
            }
            Cause::Panicked if file.is_empty() => write!(f, "{handler} stopped"),
            Cause::Panicked => write!(f, "{handler} panicked at {file}:{line}"),
            Cause::Diverged => {
                write!(f, "not every lane of {handler} reached the barrier at {file}:{line}")
            }
            Cause::UnknownOpcode => write!(f, "the table has no handler with opcode {opcode}"),
            Cause::Dependency => write!(f, "it depends on queue {opcode}, which has a failure"),
        }?;
        if self.cause != Cause::Returned && !message.is_empty() {
            write!(f, ": {message}")?;
        }
        match self.count {
            0 | 1 => Ok(()),
            count => write!(f, " (and {} later ones failed)", count - 1),
        }
    }
}
