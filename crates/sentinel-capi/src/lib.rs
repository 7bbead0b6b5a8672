//! `libsentinel_comm`: the C interface of `include/sentinel_comm.h`, over the stock opcodes.
//!
//! For opcodes of your own, start from a copy of this crate.
#![cfg_attr(target_os = "cuda", no_std)]

use sentinel_kernel::{Atomics, Block, Command, Fault, Handler, InOut, table};

/// Sets every word to `value`.
#[derive(Command)]
struct Fill<'a> {
    words: InOut<'a, u32>,
    value: u32,
}

impl Handler for Fill<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        for (_, word) in self.words.share(lanes) {
            *word = self.value;
        }
        Ok(())
    }
}

/// `sum = a + b`. C often passes one vector twice, which only atomic handles allow.
#[derive(Command)]
struct Add<'a> {
    a: Atomics<'a, f32>,
    b: Atomics<'a, f32>,
    sum: Atomics<'a, f32>,
}

impl Handler for Add<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        /// The elements that a lane loads before it waits for the first.
        const DEPTH: usize = 8;
        let [a, b, sum] = [self.a, self.b, self.sum].map(|vector| vector.view(lanes));
        let mut next = lanes.index();
        while next + (DEPTH - 1) * lanes.count() < sum.len() {
            let indices: [_; DEPTH] = core::array::from_fn(|step| next + step * lanes.count());
            let addends = indices.map(|i| (a[i].get(), b[i].get()));
            for (i, (a, b)) in indices.into_iter().zip(addends) {
                sum[i].set(a + b);
            }
            next += DEPTH * lanes.count();
        }
        for i in (next..sum.len()).step_by(lanes.count()) {
            sum[i].set(a[i].get() + b[i].get());
        }
        Ok(())
    }
}

table!(Stock { Fill = 0x10, Add = 0x11 });

#[cfg(not(target_os = "cuda"))]
sentinel_export::export!(Stock {
    Fill { words: a0[a1], value: a2 },
    Add { a: a0[a3], b: a1[a3], sum: a2[a3] },
});

#[cfg(doctest)]
#[doc = include_str!("../../../docs/c-interface.md")]
struct Manual;
