//! The workers' part in the barrier across blocks.

use crate::arch;
use crate::block::grid_sync::Verdict;
use crate::block::{BlockMemory, FAULTED, block_memory};

/// On lane 0, once its block has finished a grid command: waits for every other block. Returns
/// whether they all go on.
#[inline(always)]
pub fn end_command(memory: &BlockMemory) -> bool {
    let (deadline, faulted) = (memory.lead.deadline.get(), memory.workers.faulted.get() != 0);
    let verdict = memory.grid.meet(|| Verdict::new(!arch::is_before(deadline), faulted));
    verdict == Verdict::GO_ON || obey(verdict)
}

#[cold]
#[inline(never)]
fn obey(verdict: Verdict) -> bool {
    let workers = &block_memory().workers;
    if verdict.faulted() {
        workers.faulted.set(0);
        workers.alarm.raise(FAULTED);
    }
    workers.parted.set(verdict.leaving());
    !verdict.leaving()
}
