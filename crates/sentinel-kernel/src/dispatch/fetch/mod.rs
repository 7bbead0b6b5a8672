//! The fetchers, which read rings for the lead.
//!
//! A read over PCIe takes over a microsecond, and each further cache line adds to that. So an idle
//! bus polls as few packets as it expects, and a busy one has a whole batch in flight.

mod poll;

use crate::arch;
use crate::block::answer::COUNT;
use crate::block::{BlockMemory, Request, Task, Uint4, barriers, block_memory};
use crate::wire::{BATCH, Control, FETCH_WARPS, GROUP, Launch, WARP, WARP_BATCH};

/// The packets that one load by a whole warp covers.
const LOAD: u32 = WARP / 4;
const GROUP_LOADS: usize = (GROUP / LOAD) as usize;
const BATCH_LOADS: usize = (WARP_BATCH / LOAD) as usize;

/// Answers the lead's requests until told to go home.
#[inline(always)]
pub fn serve(launch: Launch, warp: u32) {
    let (memory, lane) = (block_memory(), arch::thread_index() % WARP);
    loop {
        barriers::requested();
        let request = memory.lead.request.get();
        let (task, amount, group) = (request.task, request.task.amount(), request.task.group());
        let answer = if task == Task::GO_HOME {
            return;
        } else if task.is_poll() && warp == FETCH_WARPS - 1 {
            poll::survey(memory, launch, request, lane);
            0
        } else if task.is_poll() && group <= 1 {
            poll::packet(memory, request, amount, warp, lane)
        } else if task.is_poll() {
            if warp == 0 { poll_group(memory, request, amount, group, lane) } else { 0 }
        } else if amount == BATCH {
            // The same call, but the compiler drops its conditions, which cost a twentieth of a wave.
            read::<BATCH_LOADS>(memory, request, BATCH, warp, lane)
        } else {
            read::<BATCH_LOADS>(memory, request, amount, warp, lane)
        };
        if lane == 0 {
            memory.fetchers.answers[warp as usize % 4].set(answer);
        }
        barriers::answered();
    }
}

/// Polls up to `rounds` times for a `group` of packets and the one after it.
#[inline(always)]
fn poll_group(memory: &BlockMemory, request: Request, rounds: u32, group: u32, lane: u32) -> u32 {
    for _ in 0..rounds {
        let answer = read::<GROUP_LOADS>(memory, request, GROUP.min(group + 1), 0, lane);
        if answer & COUNT != 0 {
            return answer;
        }
        if poll::is_called_away(memory, lane) {
            break;
        }
        arch::relax();
    }
    0
}

/// Reads this warp's part of the first `wanted` packets, and counts the fresh ones at its start.
#[inline(always)]
fn read<const LOADS: usize>(
    memory: &BlockMemory,
    request: Request,
    wanted: u32,
    warp: u32,
    lane: u32,
) -> u32 {
    let (ring, unit) = (request.ring, lane as usize % 4);
    if warp * WARP_BATCH >= wanted {
        return 0;
    }
    let first = warp * WARP_BATCH + lane / 4;
    let packet = |load: usize| first + load as u32 * LOAD;
    let is_wanted = |load: usize| wanted == BATCH || packet(load) < wanted;
    let position = |load: usize| request.position + u64::from(packet(load));
    let mut units = [[0; 4]; LOADS];
    for (load, words) in units.iter_mut().enumerate() {
        ring.slot(position(load)).units[unit].load_if(is_wanted(load), words);
    }
    // Left to itself, `ptxas` waits for some loads before it starts the rest, which doubles the time.
    // So every use depends on the last load, through a zero that it cannot know.
    let after_all = units[LOADS - 1][3] & request.at >> 16;
    arch::warp_sync();
    let (mut stale, mut flags) = (0u32, 0);
    for (load, &words) in units.iter().enumerate() {
        let fresh =
            is_wanted(load) & ring.is_fresh(position(load), [0, 0, 0, words[3] | after_all]);
        if is_wanted(load) {
            memory.packets.at(request.at + after_all + packet(load)).0[unit].set(Uint4(words));
        }
        flags |= if fresh { words[3] } else { 0 };
        stale |= u32::from(!fresh) << load;
    }
    let any = |flag: u32| {
        if arch::ballot(flags & flag != 0) != 0 { flag } else { 0 }
    };
    let flags = any(Control::SPECIAL) | any(Control::TOUCHES);
    if arch::is_strict() && flags != 0 {
        // With the loads above, this acquires what the host wrote before the packets.
        arch::system_fence();
    }
    if arch::ballot(stale != 0) == 0 {
        return (LOADS as u32 * LOAD) | flags;
    }
    let mut load = 0;
    loop {
        match arch::ballot(stale >> load & 1 != 0) {
            0 => load += 1,
            lanes => return (load * LOAD + lanes.trailing_zeros() / 4) | flags,
        }
    }
}
