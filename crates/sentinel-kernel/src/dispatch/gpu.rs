//! What every PTX module has beside its tables' kernels.
#![allow(unsafe_code)]

use crate::arch;
use crate::block::{block_memory, lane_sync};
use crate::wire::{Context, Link};

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: only the compiler makes a `Location`, always as a static.
    let place = info.location().map(|place| unsafe { &*core::ptr::from_ref(place).cast() });
    lane_sync::panicked(place, "")
}

/// `sentinel-build` starts each function that could recur with a call of this.
#[unsafe(no_mangle)]
extern "C" fn sentinel_check_stack() {
    if arch::stack_pointer() < block_memory().lead.stack_floor.get() {
        lane_sync::panicked(None, "it ran out of stack: recur less, or raise `Config::stack_bytes`")
    }
}

/// The kernel that [`REPEATER`](crate::wire::REPEATER) names.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sentinel_repeater(context: u64, condition: u64) {
    unsafe extern "C" {
        fn cudaGraphSetConditional(condition: u64, value: u32);
    }

    // SAFETY: only `sentinel-host` launches this, with a bus's context, in the loop of `condition`.
    unsafe {
        let repeats = Link::<Context>::new(context).get().repeats.load();
        cudaGraphSetConditional(condition, u32::from(repeats != 0));
    }
}
