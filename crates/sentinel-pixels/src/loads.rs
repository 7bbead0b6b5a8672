//! Several loads at once.
//!
//! A load from the host's memory takes over a microsecond, so a block's bandwidth is set by how
//! many it has on their way.

use sentinel_kernel::Block;

use crate::Pixels;

/// For each of this lane's indices below `len` in turn, gives `consume` what `source` points to.
///
/// It starts four loads before it uses one. They are spelled out because the GPU compiler would
/// keep an array in memory, and they are unconditional because a lane would wait at a branch.
#[inline(always)]
pub(crate) fn for_each_loaded<'a, State: 'static>(
    lanes: &Block<State>,
    len: usize,
    source: impl Fn(usize) -> Option<&'a Pixels>,
    mut consume: impl FnMut(usize, Option<Pixels>),
) {
    let source = |index| if index < len { source(index) } else { None };
    let (mut next, step) = (lanes.index(), lanes.count());
    while next < len {
        let sources = (
            source(next),
            source(next + step),
            source(next + 2 * step),
            source(next + 3 * step),
        );
        let loaded = (
            load(sources.0),
            load(sources.1),
            load(sources.2),
            load(sources.3),
        );
        let mut finish = |source: Option<_>, pixels| {
            if next < len {
                consume(next, source.and(Some(pixels)));
            }
            next += step;
        };
        finish(sources.0, loaded.0);
        finish(sources.1, loaded.1);
        finish(sources.2, loaded.2);
        finish(sources.3, loaded.3);
    }
}

#[inline(always)]
fn load(source: Option<&Pixels>) -> Pixels {
    *source.unwrap_or(&Pixels::ZERO)
}
