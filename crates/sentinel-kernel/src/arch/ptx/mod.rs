//! The GPU half: all of Sentinel's inline PTX.
//!
//! `core::sync::atomic` loses its orderings on this target, and the aligned `bar.sync` is undefined
//! once LLVM copies it into a divergent branch, so both are spelled out here.

mod floats;
mod memory;
mod scratch;

use core::arch::asm;
use core::fmt::{self, Write};

use super::numbers::ExactMaths;

pub use floats::*;
pub use memory::*;
pub use scratch::*;

/// A failure's message.
pub type Message = &'static str;

pub const LEAD_RUNS_BESIDE_HANDLERS: bool = true;
/// How long the lead may keep finished work unpublished while more is running. A release costs
/// about half a microsecond.
pub const PUBLISH_INTERVAL_NS: u64 = 10_000;

/// This thread's index in its block.
#[inline(always)]
pub fn thread_index() -> u32 {
    let index;
    // SAFETY: reads a register that is constant for the thread.
    unsafe { asm!("mov.u32 {}, %tid.x;", out(reg32) index, options(pure, nomem)) };
    index
}

/// Threads in the block. The host writes the number here, before the driver compiles the text.
#[inline(always)]
pub fn thread_count() -> u32 {
    let count;
    // SAFETY: reads a register that is constant for the thread.
    unsafe {
        asm!("mov.u32 {}, %ntid.x; // sentinel: threads", out(reg32) count, options(pure, nomem))
    };
    count
}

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

/// The bottom of the caller's stack frame. Deeper calls have lower ones.
#[inline(always)]
pub fn stack_pointer() -> u32 {
    let pointer: u64;
    // SAFETY: reads a register.
    unsafe { asm!("stacksave.u64 {};", out(reg64) pointer, options(nomem)) };
    pointer as u32
}

/// How low a kernel's calls may take the stack, if the driver cannot bound them. The host writes the
/// depth here, before the driver compiles the text.
#[inline(always)]
pub fn stack_floor() -> Option<u32> {
    let bytes: u32;
    // SAFETY: a constant.
    unsafe {
        asm!("mov.u32 {}, 0; // sentinel: stack_bytes", out(reg32) bytes, options(pure, nomem))
    };
    (bytes != 0).then(|| stack_pointer().saturating_sub(bytes))
}

/// Tells files apart as well as the optimiser can do at compile time.
#[inline(always)]
pub fn file_id(file: &str) -> u32 {
    file.len() as u32
}

#[inline(always)]
pub fn call_handler<R>(handler: impl FnOnce() -> R) -> R {
    handler()
}

/// `value`, of which the compiler then knows nothing.
#[inline(always)]
pub fn opaque(value: u32) -> u32 {
    let copy;
    // SAFETY: copies a register.
    unsafe { asm!("mov.u32 {}, {};", out(reg32) copy, in(reg32) value, options(nomem)) };
    copy
}

/// Keeps the loads before this from being moved down to the branches that use them, where each would
/// wait for the last. `ptxas` does that to save registers, but not past a store.
#[inline(always)]
pub fn finish_loads() {
    // SAFETY: the store never happens, since the dispatcher's grid has one layer.
    unsafe {
        asm!(
            "{{ .reg .pred never; .reg .u32 layers; .reg .u64 at; mov.u32 layers, %nctaid.z;",
            "setp.gt.u32 never, layers, 1; cvt.u64.u32 at, layers; @never st.u8 [at], layers; }}",
        );
    }
}

/// Asks `sentinel-build` to start the loads of several turns of the next loop at once.
#[inline(always)]
pub fn overlap_loads() {
    // SAFETY: a comment.
    unsafe { asm!("// sentinel: overlap loads", options(nomem, nostack)) }
}

/// Suspends the thread for about `ns`.
#[inline(always)]
pub fn sleep(ns: u64) {
    // SAFETY: only delays the thread.
    unsafe { asm!("nanosleep.u32 {};", in(reg32) ns as u32, options(nomem)) }
}

/// Marks a turn of a loop in which a whole warp waits. A GPU schedules its warps by itself.
#[inline(always)]
pub fn relax() {}

/// Marks a turn of a loop in which one lane waits for other blocks.
#[inline(always)]
pub fn spin() {}

/// Leaves a handler for good, and goes on with `then`, which ends the thread.
#[inline(always)]
pub fn unwind(_barrier: &core::panic::Location<'_>, then: impl FnOnce() + 'static) -> ! {
    then();
    exit()
}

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

/// Waits for the warp's live lanes, and returns whether all 32 gave this value.
#[inline(always)]
pub fn match_all(value: u32) -> bool {
    let lanes: u32;
    // SAFETY: as in `ballot`.
    unsafe { asm!("match.all.sync.b32 {}, {}, -1;", out(reg32) lanes, in(reg32) value) };
    lanes == u32::MAX
}

/// Waits for the warp's live lanes, and returns the low `bytes` of the values of the lanes `from`,
/// counted within the caller's aligned `group` of lanes.
#[inline(always)]
pub fn shuffle<const N: usize>(value: u64, bytes: usize, group: u32, from: [u32; N]) -> [u64; N] {
    let half = |half: u32, from: u32| {
        let theirs: u32;
        // SAFETY: as in `ballot`. A lane that has exited gives some number.
        unsafe {
            asm!(
                "shfl.sync.idx.b32 {}, {}, {}, {}, -1;",
                out(reg32) theirs, in(reg32) half, in(reg32) from, in(reg32) (32 - group) << 8 | 31,
            );
        }
        u64::from(theirs)
    };
    let mut values = [0; N];
    for (theirs, &from) in values.iter_mut().zip(&from) {
        *theirs = half(value as u32, from);
        if bytes > 4 {
            *theirs |= half((value >> 32) as u32, from) << 32;
        }
    }
    values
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
