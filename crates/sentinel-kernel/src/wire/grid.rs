//! What the blocks of a bus share in device memory. It starts zeroed.
//!
//! A grid command has one *part* for each of the bus's blocks, whichever of them have started.

use super::fault_log::FaultLog;
use super::packet::{PACKET_WORDS, Slot};
use super::sizes::BATCH;
use super::status::Line;
use crate::arch::{DeviceWord, Unit};

/// The slots of the mailbox, which has room for a batch.
pub(crate) const MAILBOX: u32 = BATCH.next_power_of_two();

/// How the blocks of one launch find each other. The last block to leave zeroes all but the mailbox
/// and its run.
#[repr(C)]
pub(crate) struct GridState {
    /// Blocks that have started, and a flag once it is too late to join.
    pub started: DeviceWord,
    /// Blocks that started in time and, in the high half, where the mailbox then stood.
    pub present: DeviceWord,
    /// Those of them that have had a turn at their queues.
    pub served: DeviceWord,
    /// Blocks that have left.
    pub gone: DeviceWord,
    /// When any block last did work.
    pub last_work: DeviceWord,
    /// Held by the block that leads a run, if several have queues.
    pub lock: DeviceWord,
    /// Not 0 once any block has stopped, so that all must.
    pub closed: Line<DeviceWord>,
    /// Counts arrivals at barriers, and the blocks that have stopped.
    pub barrier: Line<DeviceWord>,
    /// The latest run.
    pub run: Line<Unit>,
    /// A ring of the packets of runs.
    pub mailbox: [Slot; MAILBOX as usize],
}

/// What is kept from launch to launch about a queue's commands that some blocks have run and others
/// have not. They lie within a batch of its position.
#[repr(C)]
pub(crate) struct Unfinished {
    /// No part is beyond this position, unless a run is in progress.
    pub frontier: DeviceWord,
    /// The position of the latest command that combines a reply and, below it, the parts that have ended.
    pub combined: DeviceWord,
    pub faults: FaultLog,
}

/// One part of each of a queue's grid commands.
#[repr(C, align(64))]
pub struct Part {
    /// It has been run of every command before this position. The queue's own may be further on.
    pub(crate) position: DeviceWord,
    /// What it adds to a combined reply.
    pub(crate) reply: [DeviceWord; PACKET_WORDS / 2],
}
