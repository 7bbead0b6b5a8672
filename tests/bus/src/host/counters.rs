//! Floods of [`Checked`] commands.

use anyhow::{Result, ensure};
use sentinel_host::{Buffer, Queue, SliceMut};

use crate::{Checked, Tests};

/// Counters in device memory, and what they should have reached.
pub struct Counters {
    cells: Buffer<u64>,
    expected: Vec<u64>,
}

#[inline(always)]
fn command<'a>(cells: SliceMut<'a, u64>, expected: &mut u64) -> Checked<'a> {
    let number = *expected;
    *expected += 1;
    let cells = cells.slice(Checked::CELLS - Checked::reach(number)..);
    Checked::new(cells.write(), number)
}

impl Counters {
    /// As many counters as a wave of [`waves`](Self::waves) is to have commands.
    pub fn new(queue: &Queue<Tests>, count: usize) -> Result<Self> {
        let expected: Vec<_> = (1..=count as u64).map(|counter| counter << 40).collect();
        let mut cells = vec![0; count * Checked::CELLS];
        for (cells, &start) in cells.chunks_mut(Checked::CELLS).zip(&expected) {
            cells[Checked::CELLS - 1] = start;
        }
        let cells = queue.upload(&cells)?;
        Ok(Self { cells, expected })
    }

    /// Submits commands that each depend on the one before.
    pub fn chain(&mut self, queue: &mut Queue<Tests>, commands: u64) -> Result<()> {
        for _ in 0..commands {
            let cells = self.cells.slice_mut(..Checked::CELLS);
            queue.submit(command(cells, &mut self.expected[0]))?;
        }
        Ok(())
    }

    /// Submits commands in waves, with one for each counter in all but the last.
    pub fn waves(&mut self, queue: &mut Queue<Tests>, mut commands: u64) -> Result<()> {
        while commands > 0 {
            let mut wave = queue.wave();
            let counters = self.cells.chunks_mut(Checked::CELLS).zip(&mut self.expected);
            for (cells, expected) in counters.take(commands as usize) {
                wave.submit(command(cells, expected))?;
                commands -= 1;
            }
        }
        Ok(())
    }

    /// Waits for the commands, and fails unless each ran once, whole and in order.
    pub fn check(&self) -> Result<()> {
        let cells = self.cells.to_vec()?;
        for (cells, expected) in cells.chunks(Checked::CELLS).zip(&self.expected) {
            let found = cells[Checked::CELLS - 1];
            ensure!(found == *expected, "counted {found:#x}, not {expected:#x}");
        }
        Ok(())
    }
}
