//! What a block's roles and its handlers' scopes have in common: shared memory, and the ways to wait.

pub mod barriers;
pub mod grid_sync;
mod lane;
pub mod lane_sync;
mod memory;
mod messages;
mod packets;

pub use lane::{LaneContext, lane, lanes};
pub use memory::{BLOCK_BYTES, BlockMemory, LEAD_OFFSET, MEMORY_OFFSET, Values};
pub use memory::{block_memory, outbox, scratch};
pub use messages::*;
pub use packets::{Packet, Staged, Uint4};
