//! Sends a result from the block's outbox, which is all zeros between commands.
#![allow(unsafe_code)]

use crate::arch;
use crate::block::{self, BlockMemory, LaneContext, lane_sync};
use crate::command::ResultPlace;
use crate::table::{HandlerInfo, Table};
use crate::wire::{Kind, Link, OUTBOX_BYTES, SUCCEEDED, TAGGED, UNIT_WORDS, Unit, WARP};

const WORDS: u32 = (OUTBOX_BYTES / 4) as u32;

/// A result that waits in the outbox.
#[derive(Clone, Copy)]
pub struct TaggedResult {
    to: Link<Unit>,
    words: u32,
}

/// Whether any of a table's commands has a result.
pub const fn is_needed<T: Table>() -> bool {
    let mut handlers = T::HANDLERS;
    while let [HandlerInfo { has_result: false, .. }, rest @ ..] = handlers {
        handlers = rest;
    }
    !handlers.is_empty()
}

/// Has a launch's workers clear the outbox, before their first barrier.
#[inline(always)]
pub fn prepare(context: LaneContext) {
    let mut index = context.lane;
    while index < WORDS {
        // SAFETY: within the outbox, and this lane's alone.
        unsafe { block::outbox().add(index as usize).write(0) };
        index += context.lanes;
    }
}

impl TaggedResult {
    /// # Safety
    ///
    /// The place must have come with the running command.
    #[inline(always)]
    pub unsafe fn of(place: Option<ResultPlace>) -> Option<Self> {
        let ResultPlace { address, bytes } = place.filter(|place| place.address & TAGGED != 0)?;
        // SAFETY: the host keeps the units until the command has completed.
        let to = unsafe { Link::new(address - TAGGED) };
        Some(Self { to, words: (bytes as u32).div_ceil(4) })
    }

    /// Waits for the other lanes of a scope of this `kind` to end their handler, and sends this one's part.
    #[inline(always)]
    pub fn send(self, memory: &BlockMemory, context: &mut LaneContext, kind: Kind) {
        let (index, count, ended) = match kind {
            Kind::Thread | Kind::Wait => (0, 1, true),
            Kind::Warp => {
                // Any lane that was elsewhere has exited.
                let ended = arch::ballot(true) == u32::MAX;
                arch::warp_sync();
                (context.lane % WARP, WARP, ended)
            }
            Kind::Block | Kind::Grid => {
                if !lane_sync::end_step(memory, context, true) {
                    lane_sync::leave();
                }
                (context.lane, context.lanes, true)
            }
        };
        // The alarm has any fault of this order, and the lead has reported those of earlier ones.
        let succeeded = memory.workers.alarm.is_clear_if(ended);
        let tag = if succeeded { SUCCEEDED } else { 0 };
        // SAFETY: the host tags no more than fits, and each word is one lane's.
        let take = |word: u32| unsafe {
            if word < self.words { block::outbox().add(word as usize).replace(0) } else { 0 }
        };
        let mut unit = index;
        while unit * (UNIT_WORDS as u32) < self.words {
            let first = unit * UNIT_WORDS as u32;
            self.to.at(unit as usize).store([take(first), take(first + 1), take(first + 2), tag]);
            unit += count;
        }
    }
}
