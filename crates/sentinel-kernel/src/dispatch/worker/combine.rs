//! Replies that combine every lane's value.
//!
//! A warp's lanes are combined pairwise, then a block's warps, then a grid's parts, always in their
//! order. The part that ends last does the grid's share, so no block waits for another.

use core::panic::Location;

use bytemuck::Pod;

use crate::arch;
use crate::block::lane_sync::{self, Site};
use crate::block::{BlockMemory, LaneContext};
use crate::command::MAX_REPLY_BYTES;
use crate::wire::{Kind, WARP};

/// Tells this wait from those of a handler.
const OPERATION: u32 = 255;
/// In [`Unfinished::combined`](crate::wire::Unfinished::combined): the bits that count parts.
const PART_BITS: u32 = 12;

/// Combines `own` with the values of the other lanes of a scope of this `kind`, which must all come
/// here. One lane gets the result.
#[inline(always)]
pub fn lanes<R: Pod>(
    memory: &BlockMemory,
    context: &mut LaneContext,
    kind: Kind,
    own: R,
    combine: impl Fn(R, R) -> R,
) -> Option<R> {
    if matches!(kind, Kind::Thread) {
        return Some(own);
    }
    let site = Site::new(Location::caller(), OPERATION);
    let (warp, lane, warps) = (context.lane / WARP, context.lane % WARP, context.lanes / WARP);
    lane_sync::meet_warp(site);
    let mut value = fold_warp(own, lane, WARP, &combine);
    if !matches!(kind, Kind::Warp) {
        let posted = |warp: u32, word| memory.workers.posted(warp * words::<R>() + word);
        if lane == 0 {
            store(value, |word, bits| posted(warp, word).set(bits));
        }
        // A lane may have panicked since they met.
        lane_sync::meet_warp(site);
        lane_sync::meet_block(context, site, None);
        if warp != 0 {
            return None;
        }
        value = load(|word| posted(lane.min(warps - 1), word).get());
        value = fold_warp(value, lane, warps, &combine);
    }
    if matches!(kind, Kind::Grid) && context.blocks > 1 {
        value = parts(memory, context, value, &combine)?;
    }
    (lane == 0).then_some(value)
}

/// On a block's first warp, leaves the `value` of its first lane with the other parts'. If those are
/// all there, that lane gets their total.
#[inline(always)]
fn parts<R: Pod>(
    memory: &BlockMemory,
    &LaneContext { lane, block, blocks, running, .. }: &LaneContext,
    value: R,
    combine: impl Fn(R, R) -> R,
) -> Option<R> {
    let (context, (queue, position)) = (memory.context(), memory.origin_of(running.at()));
    let reply = |part: u32, word: u32| &context.part(queue, part).reply[word as usize];
    let mut is_last = false;
    if lane == 0 {
        store(value, |word, bits| reply(block, word).store(bits));
        // The count starts afresh for each command, since a part that panics is never counted.
        let (combined, none) = (&context.unfinished(queue).combined, position << PART_BITS);
        combined.raise_to(none);
        is_last = combined.add(1) + 1 == none + u64::from(blocks);
    }
    if arch::ballot(is_last) == 0 {
        return None;
    }
    arch::warp_sync();
    let (each, value_of) =
        (blocks.div_ceil(WARP), |part: u32| load(|word| reply(part, word).load()));
    let first = (lane * each).min(blocks - 1);
    let others = (first + 1..blocks.min(first + each)).map(value_of);
    Some(fold_warp(others.fold(value_of(first), &combine), lane, blocks.div_ceil(each), combine))
}

/// Gives a warp's first lane the total of the values of its first `count`.
#[inline(always)]
fn fold_warp<R: Pod>(mut value: R, lane: u32, count: u32, combine: impl Fn(R, R) -> R) -> R {
    let mut distance = 1;
    while distance < count {
        let (mut bits, from) = (Bits::default(), (lane + distance) % WARP);
        store(value, |word, own| {
            let bytes = size_of::<R>() - 8 * word as usize;
            [bits[word as usize]] = arch::shuffle(own, bytes, WARP, [from]);
        });
        if lane + distance < count {
            value = combine(value, load(|word| bits[word as usize]));
        }
        distance *= 2;
    }
    value
}

type Bits = [u64; MAX_REPLY_BYTES / 8];

const fn words<R>() -> u32 {
    size_of::<R>().div_ceil(8) as u32
}

#[inline(always)]
fn store<R: Pod>(value: R, mut put: impl FnMut(u32, u64)) {
    let mut bits = Bits::default();
    bytemuck::bytes_of_mut(&mut bits)[..size_of::<R>()].copy_from_slice(bytemuck::bytes_of(&value));
    (0..words::<R>()).for_each(|word| put(word, bits[word as usize]));
}

#[inline(always)]
fn load<R: Pod>(get: impl Fn(u32) -> u64) -> R {
    let mut bits = Bits::default();
    (0..words::<R>()).for_each(|word| bits[word as usize] = get(word));
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&bits)[..size_of::<R>()])
}
