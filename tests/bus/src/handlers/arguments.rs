//! Handlers that show whether their arguments arrived whole.

use sentinel_kernel::{Command, Fault, Handler, In, InOut, List, Pod};

use super::{Block, On, Teamed, Thread, Warp, stepped};

/// Fills one packet, and fails unless it is the next that its counter expects, in every byte.
#[derive(Command)]
pub struct Checked<'a> {
    /// The last [`reach`](Self::reach) cells up to the counter.
    cells: InOut<'a, u64>,
    number: u64,
    padding: [u32; 7],
}

impl<'a> Checked<'a> {
    /// The cells that each counter needs, itself last.
    pub const CELLS: usize = 8;

    /// How many cells a command gets. It differs between laps of any ring.
    #[inline(always)]
    pub fn reach(number: u64) -> usize {
        1 + (number as u32 % 7) as usize
    }

    #[inline(always)]
    fn padding(number: u64) -> [u32; 7] {
        let mut word = stepped((number >> 32) as u32, number as u32);
        [(); 7].map(|()| {
            word = stepped(word, 1);
            word
        })
    }

    /// The command that moves its counter on from `number`.
    #[inline(always)]
    pub fn new(cells: InOut<'a, u64>, number: u64) -> Self {
        Self { cells, number, padding: Self::padding(number) }
    }
}

impl Handler for Checked<'_> {
    type Scope = On<Thread>;

    fn run(self, lane: &On<Thread>) -> Result<(), Fault> {
        let expected = Self::padding(self.number);
        let difference = (0..7).fold(0, |bits, i| bits | self.padding[i] ^ expected[i]);
        let whole = difference == 0 && self.cells.len() == Self::reach(self.number);
        Fault::unless(whole, "the command is torn")?;
        let counter = &mut self.cells.whole(lane)[Self::reach(self.number) - 1];
        Fault::unless(*counter == self.number, "a command was lost or repeated")?;
        *counter += 1;
        Ok(())
    }
}

/// The salts that make [`Spell`] as large as a command can be.
pub const SALTS: usize = 380;

command!(
    /// Steps each element, with salts that travel in the ring.
    Spell(to: InOut<'a, u32>, salts: List<'a, u32, SALTS>)
);

impl<W: Teamed> Handler for Spell<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        for (i, element) in self.to.share(lanes) {
            *element = stepped(*element, self.salts.get(i).unwrap_or(0));
        }
        Ok(())
    }
}

/// Adds up to eight buffers to the first field's.
#[derive(Command)]
pub struct Gather<'a>(pub InOut<'a, u32>, pub List<'a, In<'a, u32>, 8>);

impl Handler for Gather<'_> {
    type Scope = On<Block>;

    fn run(self, lanes: &On<Block>) -> Result<(), Fault> {
        for (i, element) in self.0.share(lanes) {
            *element += self.1.iter().map(|part| part.view(lanes)[i]).sum::<u32>();
        }
        Ok(())
    }
}

/// Replies with fields that are not whole words or straddle packets, each widened or summed.
#[derive(Command)]
pub struct Assorted(pub u8, pub f64, pub [u8; 5], pub i16, pub [u32; 30], pub u64);

impl Handler<[u64; 6]> for Assorted {
    type Scope = On<Warp>;

    fn run(self, _: &On<Warp>) -> Result<[u64; 6], Fault> {
        let bytes = self.2.iter().fold(0, |all, &b| all << 8 | u64::from(b));
        let words = self.4.into_iter().fold(0, stepped);
        let (byte, short) = (self.0.into(), self.3 as u64);
        Ok([byte, self.1.to_bits(), bytes, short, words.into(), self.5])
    }
}

/// Replies with its field.
#[derive(Command)]
pub struct Echo<T: Pod>(pub T);

impl<T: Pod> Handler<T> for Echo<T> {
    type Scope = On<Thread>;

    fn run(self, _: &On<Thread>) -> Result<T, Fault> {
        Ok(self.0)
    }
}
