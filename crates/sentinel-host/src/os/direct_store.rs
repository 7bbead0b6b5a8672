//! `MOVDIR64B`, which sends a whole line to a device at once, past the caches.
//!
//! Ordinary stores to such memory wait in a buffer until a fence, which costs 150 ns. A direct store
//! needs none to leave, but it may pass any earlier store unless a [`fence`] lies between.
#![allow(unsafe_code)]

/// Four units of 16 bytes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line(pub [[u32; 4]; 4]);

/// Whether the CPU has the instruction: Intel's do from Sapphire Rapids on, and AMD's from Zen 5.
#[cfg(feature = "cuda")]
pub fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__cpuid, __cpuid_count};
        __cpuid(0).eax >= 7 && __cpuid_count(7, 0).ecx & 1 << 28 != 0
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// # Safety
///
/// The instruction must be available, and `to` aligned and valid for a write of a line.
#[inline(always)]
pub unsafe fn write(to: *mut Line, line: &Line) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: promised by the caller.
    unsafe {
        std::arch::asm!("movdir64b {}, [{}]", in(reg) to, in(reg) line, options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("no direct store of {:?} to {to:?}", line.0);
}

/// Keeps later direct stores behind this thread's earlier stores.
#[inline(always)]
pub fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has it.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
