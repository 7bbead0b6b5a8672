//! Handlers that recur. Their table is their own, since its bus reserves a stack.

use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut, Thread, table};

#[derive(Command)]
pub struct Sort<'a>(pub InOut<'a, u32>);

impl Handler for Sort<'_> {
    type Scope = Thread;

    fn run(self, lane: &Thread) -> Result<(), Fault> {
        self.0.whole(lane).sort_unstable();
        Ok(())
    }
}

/// A hash of a linked list from `at` on. It never returns if the list has a cycle.
pub fn hash_list(next: &[u32], at: u32) -> u32 {
    match next[at as usize] {
        0 => 0,
        to => hash_list(next, to).rotate_left(3) ^ to,
    }
}

/// Has each lane hash the list from its own index, and replies with the combination.
#[derive(Command)]
pub struct Walk<'a>(pub In<'a, u32>);

impl Handler<u32> for Walk<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<u32, Fault> {
        Ok(lanes.reduce(hash_list(self.0.view(lanes), lanes.index() as u32), |a, b| a ^ b))
    }
}

/// Fills a large frame at each level, and goes down by pointer.
fn descend(levels: u32) -> u32 {
    let frame = core::hint::black_box([levels; 200]);
    let again = core::hint::black_box(descend as fn(u32) -> u32);
    if levels == 0 { 0 } else { again(levels - 1) + frame[levels as usize % 200] }
}

/// Replies with the sum of the numbers up to its own.
#[derive(Command)]
pub struct Descend(pub u32);

impl Handler<u32> for Descend {
    type Scope = Thread;

    fn run(self, _: &Thread) -> Result<u32, Fault> {
        Ok(descend(self.0))
    }
}

table!(pub Deep { Sort, Walk, Descend });
