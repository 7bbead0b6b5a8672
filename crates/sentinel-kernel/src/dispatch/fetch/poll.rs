//! What the fetch warps do while the queue is empty.
//!
//! A command waits, on average, for half of a PCIe read before a poll can see it. Reads of one cache
//! line do not overlap, so a host that is about to wait for a lone command also writes it to two
//! mirrors, and three warps poll the three lines in turn. The first to see it starts the workers.
//! A ring in device memory is quick to read, and one warp polls it alone.

use crate::arch;
use crate::block::answer::STARTED;
use crate::block::{BlockMemory, Request, Survey, Uint4, barriers};
use crate::wire::{Control, GROUP, Launch, MAX_QUEUES, MIRRORS, Mirror};

/// The time between the pollers' first reads: a third of a read.
const STAGGER_NS: u64 = 420;

/// Polls the next slot, or one of the mirrors, with a unit to a lane.
#[inline(always)]
pub fn packet(memory: &BlockMemory, request: Request, rounds: u32, warp: u32, lane: u32) -> u32 {
    const UNITS: u32 = 0b1111;
    const FLAGS: u32 = Control::SPECIAL | Control::MORE;
    let Request { ring, position, .. } = request;
    if warp != 0 && ring.is_in_device_memory() {
        return 0;
    }
    let held_back = if memory.grid.ready.get() { Control::MORE } else { FLAGS };
    let mirrors = &memory.lead.status.get().get().mirrors;
    let (slot, tag_bits, tag, flag_bits) = match warp {
        0 => (ring.slot(position), Control::LAP, ring.lap(position), held_back),
        _ => (&mirrors[(warp - 1) as usize % MIRRORS].0.0, Mirror::TAG, Mirror::tag(position), 0),
    };
    arch::delay(u64::from(warp) * STAGGER_NS);
    let (source, mut unit) = (&slot.units[lane as usize % 4], [!tag; 4]);
    for _ in 0..arch::opaque(rounds) {
        // The acquire also drops this SM's L1, which is stale for what the host has written.
        source.acquire_if(lane < 4, &mut unit);
        let fresh = arch::ballot(unit[3] & tag_bits == tag) == UNITS;
        let fits = (unit[3] & (tag_bits | flag_bits) == tag) & Control(unit[3]).is_command();
        let ordinary = arch::ballot(fits) == UNITS;
        if arch::ballot(lane == 0 && memory.fetchers.found.raise(fresh.into()) != 0) != 0 {
            break;
        }
        if fresh {
            unit[3] &= !tag_bits;
            if lane < 4 {
                memory.first.0[lane as usize].set(Uint4(unit));
                memory.packets.at(0).0[lane as usize].set(Uint4(unit));
            }
            if ordinary {
                barriers::ordered();
            }
            let started = if ordinary { STARTED } else { 0 };
            return 1 | started | unit[3] & (FLAGS | Control::TOUCHES);
        }
        if is_called_away(memory, lane) {
            break;
        }
        arch::relax();
    }
    0
}

/// Whether another block wants something of this one's lead, which is waiting for the poll.
#[inline(always)]
pub fn is_called_away(memory: &BlockMemory, lane: u32) -> bool {
    memory.grid.contested.get() && arch::ballot(lane == 0 && memory.grid.is_called()) != 0
}

/// Looks at the block's other queues, at the host's wishes, and for a launch that is here to take over.
#[inline(always)]
pub fn survey(memory: &BlockMemory, launch: Launch, request: Request, lane: u32) {
    let (lead, queue) = (&memory.lead, lane as usize % MAX_QUEUES);
    // Reads of one line by several blocks would queue up, and hold up every release. So one block
    // looks, and the others hear from it.
    let looks = (lane == 0 || lane == 2) && memory.grid.rank.get() == 0;
    let word = match (looks, lane) {
        (true, 0) => &lead.signals.get().get().retire,
        (true, _) => &launch.context.get().relieved,
        (false, _) => &lead.status.get().get().group,
    };
    let probes = lead.queues.get() >> lane & 1 != 0;
    let (ring, position) = if probes && lane != lead.queue.get() {
        (launch.context.get().queues[queue].ring, lead.positions[queue].get())
    } else {
        (request.ring, request.position + 1)
    };
    // Both reads start before either is used.
    let (mut unit, wish) = ([0; 4], word.load());
    ring.slot(position).units[0].load_if(probes, &mut unit);
    let retired = arch::ballot(looks & (wish >= lead.number.get()));
    let waiting = arch::ballot(probes & ring.is_fresh(position, unit));
    if lane == 0 {
        memory.fetchers.survey.set(Survey { waiting, retired });
    } else if lane == 1 {
        memory.fetchers.group.set(GROUP.min(wish as u32));
    }
}
