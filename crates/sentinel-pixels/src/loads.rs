//! Several loads at once.
//!
//! A load from the host's memory takes over a microsecond, so a block's bandwidth is set by how
//! many it has on their way.

use bytemuck::Pod;
use sentinel_kernel::Block;

use crate::Pixels;

/// For each of this lane's indices below `len` in turn, gives `consume` what `load` gives for it.
///
/// It starts `AHEAD` loads, four or eight, before it uses one. They are spelled out because the GPU
/// compiler would keep an array in memory. They are also made for indices past `len`, because a lane
/// would wait at a branch. They then move up through one copy of `consume`: the driver compiles each
/// copy when a bus first opens.
#[inline(always)]
pub(crate) fn for_each_loaded<const AHEAD: u32, T: Copy, State: 'static>(
    lanes: &Block<State>,
    len: u32,
    load: impl Fn(u32) -> T,
    mut consume: impl FnMut(u32, T),
) {
    let (mut next, step) = (lanes.index() as u32, lanes.count() as u32);
    while next < len {
        let mut a = load(next);
        macro_rules! load_ahead {
            ($($name:ident = $steps:literal),*) => {
                $(let mut $name = if $steps < AHEAD { load(next + $steps * step) } else { a };)*
            };
        }
        load_ahead!(b = 1, c = 2, d = 3, e = 4, f = 5, g = 6, h = 7);
        let end = len.min(next + AHEAD * step);
        while next < end {
            consume(next, a);
            // They go round, because the compiler would peel a loop that left them all equal.
            match AHEAD {
                4 => (a, b, c, d) = (b, c, d, a),
                _ => (a, b, c, d, e, f, g, h) = (b, c, d, e, f, g, h, a),
            }
            next += step;
        }
    }
}

/// An element of at most 16 bytes, or zeros if `index` is past the end, without a branch.
#[inline(always)]
pub(crate) fn load<T: Pod>(from: &[T], index: u32) -> T {
    *from.get(index as usize).unwrap_or(&bytemuck::cast_slice(&[Pixels::ZERO])[0])
}
