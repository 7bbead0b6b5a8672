//! Passing from one launch to the next without giving up the SM.
//!
//! A launch that exits hands its SM to whichever kernel is waiting. So the host starts the next one
//! beside it, on another stream. That one asks it to park, and touches nothing else until it has.

use crate::arch;
use crate::block::block_memory;
use crate::wire::Launch;

/// Asks the launch that this one relieves to park, once every block is here, and waits for that.
/// Gives the time before the wait, from which this launch's life counts.
#[inline(always)]
pub fn relieve(launch: Launch) -> u64 {
    let (context, arrival) = (launch.context.get(), arch::now());
    if (context.relief_blocks.add(1) + 1).is_multiple_of(context.settings.blocks) {
        context.relieved.store(launch.relieves);
    }
    while context.ended.acquire() < launch.relieves {
        arch::spin();
    }
    arrival
}

/// Tells the host that this launch may be relieved. One that still lacks a block may not: its relief
/// could take that block's SM, and each would wait for the other.
#[inline(always)]
pub fn offer(launch: Launch, number: u64) {
    let (settings, grid) = (&launch.context.get().settings, &block_memory().grid);
    if launch.goal == 0 && grid.rank.get() == 0 && grid.present.get() == settings.blocks as u32 {
        settings.signals.get().relievable.store(number);
    }
}
