//! Several loads at once.
//!
//! A load from the host's memory takes over a microsecond, so a block's bandwidth is set by how
//! many it has on their way.

use sentinel_kernel::Block;

use crate::Pixels;

/// For each of this lane's indices below `len` in turn, gives `consume` the element of `from` that
/// `source` names for it.
///
/// It starts eight loads before it uses one. They are spelled out because the GPU compiler would
/// keep an array in memory, and they are unconditional because a lane would wait at a branch.
#[inline(always)]
pub(crate) fn for_each_loaded<State: 'static>(
    lanes: &Block<State>,
    len: u32,
    from: &[Pixels],
    source: impl Fn(u32) -> u32,
    mut consume: impl FnMut(u32, Pixels),
) {
    let (mut next, step) = (lanes.index() as u32, lanes.count() as u32);
    while next < len {
        macro_rules! load_then_consume {
            ($($name:ident = $steps:literal),*) => {
                $(let $name = *from.get(source(next + $steps * step) as usize).unwrap_or(&Pixels::ZERO);)*
                $(if next + $steps * step < len {
                    consume(next + $steps * step, $name);
                })*
            };
        }
        load_then_consume!(a = 0, b = 1, c = 2, d = 3, e = 4, f = 5, g = 6, h = 7);
        next += 8 * step;
    }
}
