//! How a command's slices and its result lie in their arenas.

use super::sizes::MAX_LANES;

/// Each starts on a line of its own.
pub const DATA_ALIGN: usize = 64;
/// In a result's address: the lanes write it in shared memory, and it is sent as tagged units.
pub const TAGGED: u64 = 1;
/// The longest result that can be tagged.
pub const OUTBOX_BYTES: usize = 2048;
/// The most lanes that a block can have beside its outbox for those, which takes the others' places in an exchange.
pub const OUTBOX_LANES: u32 = MAX_LANES - (OUTBOX_BYTES / size_of::<u64>()) as u32;

/// As the tag of a tagged result's units: the command has succeeded, and the failures of those before
/// it have been counted. The host zeroes the tags beforehand, and without this waits for the completion.
pub const SUCCEEDED: u32 = 1;
