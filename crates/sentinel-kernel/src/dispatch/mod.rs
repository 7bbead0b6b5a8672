//! The resident kernel.
//!
//! Each block has three roles, which hand work to each other at named barriers:
//!
//! - The *fetchers*, four warps, read packets from pinned memory into one of two buffers.
//! - The *workers*, the block's lanes, run the commands in the other.
//! - The *lead*, one thread, directs both, publishes completions and decides when to park.
//!
//! So fetching overlaps running, and a slow command delays neither the news of earlier ones nor the
//! decision to park. A worker that panics takes only the workers with it.

mod barriers;
mod block;
mod crew;
mod drain;
mod execute;
mod fetch;
mod grid;
mod handover;
mod lead;
mod ledger;
mod meeting;
mod poll;
mod wave;
mod worker;

use crate::wire::{FETCH_WARPS, Launch, WARP};
use crate::{Table, arch};

pub use block::{BUFFERED, BlockMemory, Packet, Staged};
pub use meeting::{meet_block, meet_warp, panicked};

/// Runs one thread of a launch.
///
/// # Safety
///
/// The launch must be as `sentinel-host` makes it for table `T`: each command in its rings was
/// encoded for its opcode's handler, and has the access that its handles claim.
#[allow(unsafe_code)]
#[inline(always)]
pub unsafe fn run<T: Table>(launch: Launch) {
    match arch::warp_index() {
        0 if arch::thread_index().is_multiple_of(WARP) => arch::block_memory().lead.serve(launch),
        0 => {}
        warp @ 1..=FETCH_WARPS => fetch::serve(launch, warp - 1),
        _ => worker::serve::<T>(launch),
    }
}
