//! Deals independent commands out to a block's lanes.

use core::ops::Range;

use crate::arch;
use crate::block::BlockMemory;
use crate::wire::{BATCH, Control, Kind, WARP};

/// Gives each warp in turn one warp command or up to 32 thread commands, from the start of `packets`, while
/// they may run beside those before. Every warp works out the same deal, so it needs no barrier.
///
/// Returns this lane's command, and where the step ends. No lane gets two, so a step that a panic
/// ends has still run all of its commands.
#[inline(always)]
pub fn deal(
    memory: &BlockMemory,
    packets: Range<u32>,
    lane: u32,
    lanes: u32,
) -> (Option<u32>, u32) {
    let Range { start, end } = packets;
    let (own_warp, lane) = (lane / WARP, lane % WARP);
    // Every unit has the control word; reading different ones spreads the lanes over the banks.
    let control_of =
        |at: u32| Control(memory.packets.at(end.min(at)).0[lane as usize / 2 % 4].get().0[3]);
    let fits = |at: u32, control: Control, kind: Kind| {
        control.is(kind) & ((at == start) | control.has(Control::JOINED))
    };
    // The usual step is all thread commands, which takes no walk to see.
    let last = end.min(start + lanes);
    let fit = |step: u32| {
        let at = start + step * WARP + lane;
        (at >= last) | fits(at, control_of(at), Kind::Thread)
    };
    let all_threads = (0..BATCH.div_ceil(WARP)).fold(true, |all, step| all & fit(step));
    if arch::ballot(!all_threads) == 0 {
        let own = start + own_warp * WARP + lane;
        return ((own < last).then_some(own), last);
    }
    let (mut at, mut own) = (start, None);
    for warp in 0..lanes / WARP {
        let control = control_of(at + lane);
        let threads = arch::ballot(fits(at + lane, control, Kind::Thread)).trailing_ones();
        let (dealt, packets) = if threads > 0 {
            ((lane < threads).then_some(at + lane), threads)
        } else {
            let control = memory.packets.control(at);
            if !fits(at, control, Kind::Warp) {
                break;
            }
            (Some(at), control.packets())
        };
        if warp == own_warp {
            own = dealt;
        }
        at += packets;
    }
    (own, at)
}
