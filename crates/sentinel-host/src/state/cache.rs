//! Hints to the CPU's caches about lines that the GPU reads. Neither can fault or change memory.
#![allow(unsafe_code)]

/// Starts to take ownership of a line that is about to be written.
#[inline(always)]
pub fn prepare_to_write<T>(line: &T) {
    // SAFETY: a hint.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
    }
}

/// Moves a line that was just written to the shared cache, where a PCIe read finds it sooner.
#[inline(always)]
pub fn demote<T>(line: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which processors without it run as a no-op.
    unsafe {
        std::arch::asm!("cldemote [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
