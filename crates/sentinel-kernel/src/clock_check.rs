//! The kernel that shows whether a GPU's clock advances. A launch relies on that to park.
#![allow(unsafe_code)]

use crate::arch;

/// Pauses of up to two microseconds each. The coarsest clocks tick about once a microsecond.
const PAUSES: u32 = 10_000;

/// Writes by how much the clock has advanced, as soon as it has, or else 0.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn sentinel_clock_check(advance: *mut u64) {
    let start = arch::now();
    let mut advances = (0..PAUSES).map(|_| {
        arch::sleep(1000);
        arch::now().saturating_sub(start)
    });
    // SAFETY: only `sentinel-host` launches this, on one thread, with a word of its own.
    unsafe { advance.write(advances.find(|&ns| ns != 0).unwrap_or(0)) };
}
