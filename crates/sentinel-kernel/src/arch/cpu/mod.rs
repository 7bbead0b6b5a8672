//! The CPU half: each block is an OS thread, and each of its GPU threads a coroutine.

mod memory;
mod scheduler;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::ExactMaths;

pub use memory::*;
pub use scheduler::{CpuBlock, block_memory, scratch, thread_count, thread_index};
use scheduler::{Meeting, Pause, pause};

/// The lead only runs when a worker lets it, so it publishes at every chance.
pub const PUBLISH_INTERVAL_NS: u64 = 0;

pub fn warp_index() -> u32 {
    thread_index() / 32
}

pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}

/// Most lanes have no deadline, and are spared the clock.
pub fn is_before(deadline: u64) -> bool {
    deadline == u64::MAX || now() < deadline
}

/// Polls are not staggered here, where they take no time.
pub fn delay(_ns: u64) {}

pub fn start_handler() {}

pub fn handler_ended_before(deadline: u64) -> bool {
    is_before(deadline)
}

pub fn opaque(value: u32) -> u32 {
    value
}

pub fn sleep(ns: u64) {
    std::thread::sleep(Duration::from_nanos(ns));
}

pub fn relax() {
    if thread_index() < crate::wire::SERVICE_THREADS {
        pause(Pause::Meet(Meeting::Rest, false));
    } else {
        // A worker spins alone, for other blocks, while the rest of its warp waits at a barrier.
        pause(Pause::Checkpoint);
        std::thread::yield_now();
    }
}

pub fn exit() -> ! {
    pause(Pause::Exit);
    unreachable!("a thread that has exited is never resumed")
}

pub fn barrier_sync<const ID: u32>(threads: u32) {
    pause(Pause::Meet(Meeting::Barrier { id: ID, threads }, false));
}

pub fn ballot(vote: bool) -> u32 {
    pause(Pause::Meet(Meeting::Ballot, vote))
}

/// A block's coroutines share one OS thread, and each caller has just met its warp in a ballot.
pub fn warp_sync() {}

/// Prints a line to standard output.
pub fn print_line(text: core::fmt::Arguments<'_>) {
    std::println!("{text}");
}

macro_rules! exact_maths {
    ($($float:ident),*) => {$(
        impl ExactMaths for $float {
            exact_maths!($float: sqrt(x), mul_add(x, a, b), round_ties_even(x), floor(x), ceil(x));
        }
    )*};
    ($float:ident: $($name:ident($($arg:ident),*)),*) => {$(
        #[inline]
        fn $name($($arg: Self),*) -> Self {
            $float::$name($($arg),*)
        }
    )*};
}

exact_maths!(f32, f64);
