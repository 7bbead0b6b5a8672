//! The CPU half: each block is an OS thread, and each of its GPU threads a coroutine.

mod floats;
mod memory;
mod overflow;
mod races;
mod running;
mod scheduler;
mod unit;
mod unwinding;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::numbers::ExactMaths;

pub use floats::*;
pub use memory::*;
pub use overflow::call_handler;
use running::{Pause, meet_warp, pause};
pub use running::{check_access, shared, shared_pointer, thread_count, thread_index};
pub use scheduler::ThreadBlock;
pub use unit::Unit;
pub use unwinding::{Message, Mishap, unwind};

/// The lead only runs when a worker lets it.
pub const LEAD_RUNS_BESIDE_HANDLERS: bool = false;
/// So it publishes at every chance.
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

/// A guard page ends each stack here.
pub fn stack_floor() -> Option<u32> {
    None
}

pub fn file_id(file: &str) -> u32 {
    file.bytes().fold(0, |id: u32, byte| id.wrapping_mul(31).wrapping_add(byte.into()))
}

pub fn opaque(value: u32) -> u32 {
    value
}

pub fn finish_loads() {}

#[inline(always)]
pub fn overlap_loads() {}

pub fn sleep(ns: u64) {
    std::thread::sleep(Duration::from_nanos(ns));
}

pub fn relax() {
    pause(Pause::Rest);
}

pub fn spin() {
    pause(Pause::Checkpoint);
    std::thread::yield_now();
}

/// The caller must not be inside a handler, whose frames only [`unwind`] may leave.
pub fn exit() -> ! {
    pause(Pause::Exit);
    unreachable!("a thread that has exited is never resumed")
}

pub fn barrier_sync<const ID: u32>(threads: u32) {
    pause(Pause::Barrier { id: ID as usize, threads });
}

pub fn ballot(vote: bool) -> u32 {
    meet_warp(vote.into(), |met| met.nonzero)
}

pub fn match_all(value: u32) -> bool {
    meet_warp(value.into(), |met| met.unanimous)
}

pub fn shuffle<const N: usize>(value: u64, _bytes: usize, group: u32, from: [u32; N]) -> [u64; N] {
    let first = thread_index() % 32 / group * group;
    meet_warp(value, |met| from.map(|from| met.values[(first + from % group) as usize]))
}

/// A block's coroutines share one OS thread, and each caller has just met its warp.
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
