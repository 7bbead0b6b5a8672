//! The handlers that are timed.

use sentinel_kernel::{Block, Command, Fault, Grid, Handler, InOut, Out, Thread, table};
use sentinel_ops::Saxpy;

/// The update of the dependent rows. The result shows a command that is lost, repeated or reordered.
#[inline(always)]
pub fn mix(word: u32, value: u32) -> u32 {
    word.wrapping_mul(31).wrapping_add(value)
}

/// Writes `value` plus its index to each word.
#[derive(Command)]
pub struct Write<'a> {
    pub words: InOut<'a, u32>,
    pub value: u32,
}

impl Handler for Write<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (i, word) in self.words.share(lanes) {
            *word = self.value.wrapping_add(i as u32);
        }
        Ok(())
    }
}

/// Mixes `value` into one word.
#[derive(Command)]
pub struct MixOne<'a> {
    pub word: InOut<'a, u32>,
    pub value: u32,
}

impl Handler for MixOne<'_> {
    type Scope = Thread;

    fn run(self, lane: &Thread) -> Result<(), Fault> {
        let word = &mut self.word.whole(lane)[0];
        *word = mix(*word, self.value);
        Ok(())
    }
}

/// Mixes `value` into every word, on one block.
#[derive(Command)]
pub struct MixBlock<'a> {
    pub words: InOut<'a, u32>,
    pub value: u32,
}

impl Handler for MixBlock<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (_, word) in self.words.share(lanes) {
            *word = mix(*word, self.value);
        }
        Ok(())
    }
}

/// Mixes `value` into every word, on every block.
#[derive(Command)]
pub struct MixGrid<'a> {
    pub words: InOut<'a, u32>,
    pub value: u32,
}

impl Handler for MixGrid<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        self.words.share(lanes).update::<u32, 0>([], |word, []| mix(word, self.value));
        Ok(())
    }
}

/// Replies with the mix of its two arguments.
#[derive(Command)]
pub struct Answer(pub u32, pub u32);

impl Handler<u32> for Answer {
    type Scope = Thread;

    fn run(self, _: &Thread) -> Result<u32, Fault> {
        Ok(mix(self.0, self.1))
    }
}

/// Answers each word with the next number.
#[derive(Command)]
pub struct Increment<'a> {
    pub words: &'a [u32],
    pub answers: Out<'a, u32>,
}

impl Handler for Increment<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (i, answer) in self.answers.share(lanes) {
            *answer = self.words[i] + 1;
        }
        Ok(())
    }
}

table!(pub Timed { Write, MixOne, MixBlock, MixGrid, Answer, Saxpy, Increment });
