//! What the host knows of each queue: positions, failures and replies, and how packets get into its ring.

mod arena;
mod cache;
mod fence_counter;
mod placement;
mod queue;
mod queues;
mod reply_cells;
mod result_lines;
mod ring_writer;
mod trace_log;

pub use arena::Arena;
pub use fence_counter::FenceCounter;
pub use placement::{RingPlacement, allocate_slots};
pub use queue::QueueState;
pub use queues::Queues;
pub use result_lines::ResultShape;
pub use ring_writer::{Cursor, RingWriter, Words};
pub use trace_log::Record;
