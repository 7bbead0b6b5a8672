use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};

use crate::Pixels;

/// Copies an image of any pixel type.
#[derive(Command)]
pub struct CopyImage<'a> {
    /// The image.
    pub from: In<'a, Pixels>,
    /// A slot of the same size.
    pub to: InOut<'a, Pixels>,
}

impl Handler for CopyImage<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        Fault::unless(self.from.len() == self.to.len(), "the slots differ in size")?;
        self.to.share(lanes).update([self.from.view(lanes)], |_, [pixels]| pixels);
        Ok(())
    }
}
