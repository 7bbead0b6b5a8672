//! Handlers for rows, tiles, warps, declared scratch memory and half floats.

use core::marker::PhantomData;

use sentinel_kernel::math::fast;
use sentinel_kernel::width::{self, Width};
use sentinel_kernel::{
    Atomic, Block, Command, Fault, Grid, Handler, Holds, In, InOut, Lanes, NoState, Owner, Rows,
    Scratch, Shared, Thread, Tiles, Warp, Wide, Widen, bf16, f16, table,
};

/// What a lane adds to the element that it takes to be at `[row, column]`.
pub fn mark(row: usize, column: usize) -> u32 {
    (1 + (row << 12) + column) as u32
}

/// Adds its [`mark`] to each element, in a scope of width `W`.
#[derive(Command)]
pub struct MarkRows<'a, O: Owner, W>(pub Rows<'a, u32, O>, pub PhantomData<W>);

impl<O: Owner, W: Width> Handler for MarkRows<'_, O, W>
where
    Lanes<W, NoState>: Holds<O>,
{
    type Scope = Lanes<W, NoState>;

    fn run(self, lanes: &Self::Scope) -> Result<(), Fault> {
        for (row, elements) in self.0.share(lanes) {
            for (column, element) in elements {
                *element += mark(row, column);
            }
        }
        Ok(())
    }
}

/// Reverses each row.
#[derive(Command)]
pub struct ReverseRows<'a>(pub Rows<'a, u32, Thread>);

impl Handler for ReverseRows<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        self.0.whole(lanes).for_each(|(_, row)| row.reverse());
        Ok(())
    }
}

/// Adds its [`mark`] to each element of the first, and sets each of the second to it.
#[derive(Command)]
pub struct MarkTiles<'a, O: Owner>(pub Tiles<'a, u32, O, 13, 24>, pub Tiles<'a, u32, O, 13, 24>);

impl<O: Owner> Handler for MarkTiles<'_, O>
where
    Grid: Holds<O>,
{
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        for ([row, column], element) in self.0.share(lanes).flatten() {
            *element += mark(row, column);
        }
        self.1.share(lanes).for_each(|tile| tile.fill_with(|[row, column]| mark(row, column)));
        Ok(())
    }
}

/// The maps `x * a + b` one after the other, which is associative but not commutative.
pub fn compose([a, b]: [u32; 2], [c, d]: [u32; 2]) -> [u32; 2] {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

/// Replaces each lane's map with: those before it in its warp composed, all of the warp's, the same
/// for its block, and its warp's ballot on odd addends with its sum of `warp_index + 1` ones.
#[derive(Command)]
pub struct Collectives<'a>(pub InOut<'a, [[u32; 2]; 5]>);

impl Handler for Collectives<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let (warp, block) = (lanes.warp(), lanes.block());
        for (_, own) in self.0.share(lanes) {
            let map = own[0];
            // Each warp meets another number of times.
            let ones = (0..block.warp_index() + 1).map(|_| warp.sum(1)).sum();
            let (a, b) = warp.scan(map, [1, 0], compose);
            let (c, d) = block.scan(map, [1, 0], compose);
            *own = [a, b, c, d, [warp.ballot(map[1] % 2 == 1), ones]];
        }
        Ok(())
    }
}

/// The lanes below this one wait for their warp, and the others for their block.
#[derive(Command)]
pub struct Split(pub u32);

impl Handler for Split {
    type Scope = Block;

    fn run(self, lanes: &Block) -> Result<(), Fault> {
        if lanes.index() < self.0 as usize {
            lanes.warp().prefix_sum(1u32);
        } else {
            lanes.barrier();
        }
        Ok(())
    }
}

#[derive(Scratch)]
pub struct Mixed {
    bytes: [Shared<[u8; 3]>; 32],
    count: Atomic<u32>,
    wide: [Shared<Wide<u32, 8>>; 32],
    halves: [Shared<f16>; 32],
    long: [Shared<u64>; 32],
}

/// Each lane of a warp fills its places in [`Mixed`] and reads a neighbour's. If the second field is
/// not 0, it waits between the two and checks the values.
#[derive(Command)]
pub struct Neighbours(pub u32, pub u32);

impl Handler for Neighbours {
    type Scope = Warp<NoState, Mixed>;

    fn run(self, lanes: &Self::Scope) -> Result<(), Fault> {
        let Mixed { bytes, count, wide, halves, long } = lanes.shared();
        let values = |lane: usize| {
            let x = self.0 + lane as u32;
            let wide = Wide([x, 1, 2, x + 3, 4, 5, 6, !x]);
            ([x as u8, 7, !x as u8], wide, f16::from_bits(x as u16), u64::from(x) << 31)
        };
        let (own, next) = (lanes.index(), (lanes.index() + 1) % 32);
        count.set(0);
        lanes.barrier();
        let (a, b, c, d) = values(own);
        count.fetch_add(1);
        bytes[own].set(a);
        wide[own].set(b);
        halves[own].set(c);
        long[own].set(d);
        if self.1 != 0 {
            lanes.barrier();
        }
        let theirs = (bytes[next].get(), wide[next].get(), halves[next].get(), long[next].get());
        let kept = theirs == values(next) && count.get() == 32;
        Fault::unless(kept || self.1 == 0, "a value changed")?;
        Fault::unless(lanes.scratch::<u32>().is_empty(), "there are two views of the memory")
    }
}

/// Of each word: its halves widened as `f16` and as `bf16`, and itself as an `f32` narrowed to both.
#[derive(Command)]
pub struct Convert<'a>(pub In<'a, u32>, pub InOut<'a, [u32; 6]>);

/// What [`Convert`] gives.
pub fn convert(word: u32) -> [u32; 6] {
    let halves: Wide<f16, 8> = sentinel_kernel::bytemuck::cast([word; 4]);
    let brains: Wide<bf16, 8> = sentinel_kernel::bytemuck::cast([word; 4]);
    let float = f32::from_bits(word);
    [
        halves[0].widen().to_bits(),
        halves.widen()[3].to_bits(),
        brains[0].widen().to_bits(),
        brains.widen()[3].to_bits(),
        f16::narrow(float).to_bits().into(),
        bf16::narrow(float).to_bits().into(),
    ]
}

impl Handler for Convert<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        let words = self.0.view(lanes);
        for (i, results) in self.1.share(lanes) {
            *results = convert(words[i]);
        }
        Ok(())
    }
}

/// Each function of `math::fast`, at one of the first three: any number, an angle and a positive number.
#[derive(Command)]
pub struct Approximate<'a>(pub InOut<'a, [f32; 10]>);

impl Handler for Approximate<'_> {
    type Scope = Grid;

    fn run(self, lanes: &Grid) -> Result<(), Fault> {
        use fast::*;
        for (_, values) in self.0.share(lanes) {
            let [x, angle, positive, ..] = *values;
            *values = [
                exp(x),
                exp2(x),
                sqrt(positive),
                rsqrt(positive),
                recip(positive),
                ln(positive),
                log2(positive),
                sin(angle),
                cos(angle),
                tanh(x),
            ];
        }
        Ok(())
    }
}

table!(pub Parts {
    MarkRows<Thread, width::Thread>, MarkRows<Thread, width::Warp>, MarkRows<Thread, width::Grid>,
    MarkRows<Warp, width::Warp>, MarkRows<Warp, width::Block>, MarkRows<Warp, width::Grid>,
    MarkRows<Block, width::Block>, MarkRows<Block, width::Grid>,
    ReverseRows, MarkTiles<Thread>, MarkTiles<Warp>, MarkTiles<Block>,
    Collectives, Split, Neighbours, Convert, Approximate,
});
