//! Gives each thread of a launch its role.

use super::{fetch, lead, worker};
use crate::arch;
use crate::table::Table;
use crate::wire::{FETCH_WARPS, Launch, WARP};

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
        0 if arch::thread_index().is_multiple_of(WARP) => lead::serve(launch),
        0 => {}
        warp @ 1..=FETCH_WARPS => fetch::serve(launch, warp - 1),
        _ => worker::serve::<T>(launch),
    }
}
