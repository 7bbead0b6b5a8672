use sentinel_kernel::{Block, Command, Fault, Handler, InOut};

use crate::{Pixels, pattern};

/// Writes the test pattern, or as much of its start as `image` holds.
#[derive(Command)]
pub struct PaintPattern<'a> {
    /// The image's sequence number.
    pub sequence: u64,
    /// Where it goes.
    pub image: InOut<'a, Pixels>,
}

impl Handler for PaintPattern<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (index, pixels) in self.image.share(lanes) {
            *pixels = Pixels::from_fn(|i| pattern::pixel(self.sequence, index * Pixels::LEN + i));
        }
        Ok(())
    }
}
