//! The handlers. This library runs on the GPU, so it is `no_std`.
#![no_std]
#![forbid(unsafe_code)]

use sentinel_kernel::{Block, Command, Fault, Handler, InOut, table};

/// Limits each value to a range.
#[derive(Command)]
pub struct Clamp<'a> {
    /// The least value to keep.
    pub low: f32,
    /// The greatest value to keep.
    pub high: f32,
    /// The values, changed in place.
    pub values: InOut<'a, f32>,
}

impl Handler for Clamp<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        Fault::unless(self.low <= self.high, "the range is empty")?;
        for (_, value) in self.values.share(lanes) {
            *value = value.max(self.low).min(self.high);
        }
        Ok(())
    }
}

table!(
    /// The commands that a bus of this project takes.
    pub Handlers { Clamp }
);
