//! Deals independent commands out to a block's lanes.

use core::ops::Range;

use super::block::BlockMemory;
use crate::arch;
use crate::wire::{Control, Kind, WARP};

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
    let fits = |at: u32, control: Control, kind: Kind| {
        control.is(kind) && (at == start || control.has(Control::JOINED))
    };
    let (mut at, mut own) = (start, None);
    for warp in 0..lanes / WARP {
        // Every unit has the control word; reading different ones spreads the lanes over the banks.
        let control = Control(
            memory.place(end.min(at + lane)).0[lane as usize / 2 % 4]
                .get()
                .0[3],
        );
        let threads = arch::ballot(fits(at + lane, control, Kind::Thread)).trailing_ones();
        let (dealt, packets) = if threads > 0 {
            ((lane < threads).then_some(at + lane), threads)
        } else {
            let control = memory.control(at);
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
