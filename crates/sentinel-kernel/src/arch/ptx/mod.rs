//! The GPU half: all of Sentinel's inline PTX.
//!
//! `core::sync::atomic` loses its orderings on this target, and the aligned `bar.sync` is undefined
//! once LLVM copies it into a divergent branch, so both are spelled out here.

mod memory;

use core::arch::asm;
use core::fmt::{self, Write};

use super::{ExactMaths, Link};
use crate::wire::Context;

pub use memory::*;

/// How long the lead may keep finished work unpublished while more is running. A release costs
/// about half a microsecond.
pub const PUBLISH_INTERVAL_NS: u64 = 10_000;

macro_rules! special_register {
    ($(#[$doc:meta])* $name:ident, $register:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name() -> u32 {
            let value;
            // SAFETY: reads a register that is constant for the thread.
            unsafe { asm!(concat!("mov.u32 {}, ", $register, ";"), out(reg32) value, options(pure, nomem)) };
            value
        }
    };
}

special_register!(
    /// This thread's index in its block.
    thread_index, "%tid.x"
);
special_register!(
    /// Threads in the block.
    thread_count, "%ntid.x"
);

/// This warp's index in its block, in a form that `ptxas` knows to be the same in every lane.
#[inline(always)]
pub fn warp_index() -> u32 {
    let index;
    // SAFETY: called at the kernel's entry, where the whole warp is present.
    unsafe {
        asm!("shfl.sync.idx.b32 {}, {}, 0, 31, -1;", out(reg32) index, in(reg32) thread_index() / 32)
    };
    index
}

/// Nanoseconds on a clock that every block shares.
#[inline(always)]
pub fn now() -> u64 {
    let time;
    // SAFETY: reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer;", out(reg64) time, options(nomem)) };
    time
}

#[inline(always)]
pub fn is_before(deadline: u64) -> bool {
    now() < deadline
}

/// Spins for `ns`, more exactly than [`sleep`].
#[inline(always)]
pub fn delay(ns: u64) {
    let end = now() + ns;
    while is_before(end) {}
}

/// Shows `sentinel-build` where a handler's code starts.
#[inline(always)]
pub fn start_handler() {
    // SAFETY: a comment.
    unsafe { asm!("// sentinel: handler") }
}

/// As [`is_before`], but `sentinel-build` makes it true after a handler that cannot be slow.
#[inline(always)]
pub fn handler_ended_before(deadline: u64) -> bool {
    let time: u64;
    // SAFETY: reads a register.
    unsafe { asm!("mov.u64 {}, %globaltimer; // sentinel: after handler", out(reg64) time) };
    time < deadline
}

/// `value`, of which the compiler then knows nothing.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    let copy;
    // SAFETY: copies a register.
    unsafe { asm!("mov.u32 {}, {};", out(reg32) copy, in(reg32) value, options(nomem)) };
    copy
}

/// Suspends the thread for about `ns`.
#[inline(always)]
pub fn sleep(ns: u64) {
    // SAFETY: only delays the thread.
    unsafe { asm!("nanosleep.u32 {};", in(reg32) ns as u32, options(nomem)) }
}

/// Marks a turn of a spin loop. A GPU schedules its warps by itself.
#[inline(always)]
pub fn relax() {}

/// Ends this thread. Unlike a trap, this leaves the CUDA context healthy.
#[inline(always)]
pub fn exit() -> ! {
    // SAFETY: no other thread refers to this one's stack.
    unsafe { asm!("exit;", options(noreturn)) }
}

/// Waits until `threads` have reached barrier `ID`. A warp counts as 32 while any of it lives.
#[inline(always)]
pub fn barrier_sync<const ID: u32>(threads: u32) {
    // SAFETY: the unaligned form is defined under divergence.
    unsafe { asm!("barrier.sync {}, {};", const ID, in(reg32) threads) }
}

/// Waits for the warp's live lanes, and returns a bit for each that voted yes.
#[inline(always)]
pub fn ballot(vote: bool) -> u32 {
    let votes;
    // SAFETY: from sm_70 on, lanes may reach the vote by different paths.
    unsafe {
        asm!(
            "{{ .reg .pred vote; setp.ne.u32 vote, {vote}, 0; vote.sync.ballot.b32 {votes}, vote, -1; }}",
            votes = out(reg32) votes, vote = in(reg32) u32::from(vote),
        );
    }
    votes
}

/// Waits for the warp's live lanes and orders their memory accesses.
#[inline(always)]
pub fn warp_sync() {
    // SAFETY: as in `ballot`.
    unsafe { asm!("bar.warp.sync -1;") }
}

macro_rules! exact_maths {
    ($float:ident, $reg:ident, $suffix:literal) => {
        impl ExactMaths for $float {
            exact_maths!($reg, sqrt(x), "sqrt.rn", $suffix);
            exact_maths!($reg, mul_add(x, a, b), "fma.rn", $suffix);
            exact_maths!($reg, round_ties_even(x), "cvt.rni", $suffix, $suffix);
            exact_maths!($reg, floor(x), "cvt.rmi", $suffix, $suffix);
            exact_maths!($reg, ceil(x), "cvt.rpi", $suffix, $suffix);
        }
    };
    ($reg:ident, $name:ident($($arg:ident),*), $($operation:literal),*) => {
        #[inline(always)]
        fn $name($($arg: Self),*) -> Self {
            let result;
            // SAFETY: arithmetic on registers.
            unsafe {
                asm!(
                    concat!($($operation,)* " {}", $(exact_maths!(operand $arg),)* ";"),
                    out($reg) result, $(in($reg) $arg,)* options(pure, nomem),
                );
            }
            result
        }
    };
    (operand $arg:ident) => {
        ", {}"
    };
}

exact_maths!(f32, reg32, ".f32");
exact_maths!(f64, reg64, ".f64");

/// Appends a line, cut to 255 bytes, to the driver's output buffer.
pub fn print_line(text: fmt::Arguments<'_>) {
    struct Line([u8; 256], usize);

    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for (place, byte) in self.0[..255].iter_mut().skip(self.1).zip(text.bytes()) {
                *place = byte;
                self.1 += 1;
            }
            Ok(())
        }
    }

    unsafe extern "C" {
        fn vprintf(format: *const u8, arguments: *const *const u8) -> i32;
    }

    let mut line = Line([0; 256], 0);
    // An error can only come from a user's `Display`; what it wrote until then is still printed.
    let _ = line.write_fmt(text);
    // SAFETY: both strings end in a zero, and the format takes exactly one string.
    unsafe { vprintf(c"%s\n".as_ptr().cast(), &line.0.as_ptr()) };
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

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: only the compiler makes a `Location`, always as a static.
    let location = info.location().map(|place| unsafe { &*core::ptr::from_ref(place).cast() });
    crate::dispatch::panicked(location)
}
