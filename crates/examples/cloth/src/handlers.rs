//! The cloth's two commands.

use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, table};

use crate::model::{Vector, advance};

/// One step, which leaves the next positions in place of those before.
#[derive(Command)]
pub struct Step<'a> {
    pub now: In<'a, Vector>,
    pub before: InOut<'a, Vector>,
    pub side: u32,
    pub acceleration: [f32; 3],
}

impl Handler for Step<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let now = self.now.view(lanes);
        for (index, before) in self.before.share(lanes) {
            *before = advance(now, self.side, index, *before, self.acceleration);
        }
        Ok(())
    }
}

/// Copies the positions to where the host can draw them.
#[derive(Command)]
pub struct Show<'a> {
    pub now: In<'a, Vector>,
    pub picture: InOut<'a, Vector>,
}

impl Handler for Show<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        let now = self.now.view(lanes);
        for (index, point) in self.picture.share(lanes) {
            *point = now[index];
        }
        Ok(())
    }
}

table!(pub Cloth { Step, Show });
