//! A transpose through scratch memory, so that both the loads and the stores go along rows.

use sentinel_kernel::{
    Block, Command, Fault, Grid, Handler, In, NoState, Pod, Shared, Tiles, gather,
};

const SIDE: usize = 32;

/// Makes `to` the transpose of `from`. It needs scratch memory for 1056 elements.
#[derive(Command)]
pub struct Transpose<'a, T: Pod> {
    /// The matrix.
    pub from: In<'a, T>,
    /// The result, as `tiles(rows)`, for a matrix of that many rows.
    pub to: Tiles<'a, T, Block, SIDE, SIDE>,
}

impl<T: Pod> Handler for Transpose<'_, T> {
    // The spare column puts a column's elements in different banks.
    type Scope = Grid<NoState, [[Shared<T>; SIDE + 1]; SIDE]>;

    fn run(self, lanes: &Self::Scope) -> Result<(), Fault> {
        let [rows, columns] = self.to.shape();
        Fault::unless(self.from.len() == self.to.len(), "the matrices differ in length")?;
        let from = self.from.matrix(lanes, [columns, rows]);
        let (block, staged) = (lanes.block(), lanes.shared());
        for tile in self.to.share(lanes) {
            let [top, left] = tile.origin();
            let source =
                gather(SIDE * SIDE, |i| *from.clamped([left + i / SIDE, top + i % SIDE], [0, 0]));
            block.for_each(source, |i, value| staged[i % SIDE][i / SIDE % SIDE].set(value));
            block.barrier();
            tile.fill_with(|[row, column]| staged[row % SIDE][column % SIDE].get());
            block.barrier();
        }
        Ok(())
    }
}
