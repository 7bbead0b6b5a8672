//! The sixteen bytes that the host and a GPU each read or write in one access.

use core::sync::atomic::Ordering::{Acquire, Release};

#[cfg(loom)]
use halves::AtomicU128;
#[cfg(not(loom))]
use portable_atomic::AtomicU128;

/// Sixteen bytes whose last word is a tag. Whoever sees a tag sees the words that go with it.
///
/// An aligned vector access is atomic on every x86 processor with AVX, and ordered as any other.
/// It is spelled out since the library reaches it through a pointer, which doubles a submit's cost.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Unit(AtomicU128);

impl Unit {
    /// Reads the unit, and sees what its writer did before.
    #[inline(always)]
    pub fn load(&self) -> [u32; 4] {
        #[cfg(all(target_arch = "x86_64", not(loom)))]
        if std::is_x86_feature_detected!("avx") {
            let words: core::arch::x86_64::__m128i;
            // SAFETY: an aligned, atomic load.
            unsafe {
                core::arch::asm!("movaps {}, [{}]", out(xmm_reg) words, in(reg) self, options(nostack, preserves_flags));
            }
            return bytemuck::cast(words);
        }
        core::hint::cold_path();
        bytemuck::cast(self.0.load(Acquire))
    }

    /// Writes the unit. On a CPU this is a release.
    #[inline(always)]
    pub fn store(&self, words: [u32; 4]) {
        #[cfg(all(target_arch = "x86_64", not(loom)))]
        if std::is_x86_feature_detected!("avx") {
            let words: core::arch::x86_64::__m128i = bytemuck::cast(words);
            // SAFETY: an aligned, atomic store.
            return unsafe {
                core::arch::asm!("movaps [{}], {}", in(reg) self, in(xmm_reg) words, options(nostack, preserves_flags));
            };
        }
        core::hint::cold_path();
        self.0.store(bytemuck::cast(words), Release);
    }

    /// Reads the unit into `words` if `condition` holds.
    #[inline]
    pub fn load_if(&self, condition: bool, words: &mut [u32; 4]) {
        if condition {
            *words = self.load();
        }
    }

    /// As [`load_if`](Self::load_if), but an acquire on a GPU too.
    #[inline]
    pub fn acquire_if(&self, condition: bool, words: &mut [u32; 4]) {
        self.load_if(condition, words);
    }
}

/// loom has no atomic this wide, so it checks something weaker: the tag's half is written last and
/// read first.
#[cfg(loom)]
mod halves {
    use core::sync::atomic::Ordering::{self, Relaxed};

    #[derive(Default)]
    pub struct AtomicU128([loom::sync::atomic::AtomicU64; 2]);

    impl AtomicU128 {
        pub fn load(&self, order: Ordering) -> u128 {
            u128::from(self.0[1].load(order)) << 64 | u128::from(self.0[0].load(Relaxed))
        }

        pub fn store(&self, value: u128, order: Ordering) {
            self.0[0].store(value as u64, Relaxed);
            self.0[1].store((value >> 64) as u64, order);
        }
    }
}
