//! The root of a GPU build: the handler crate, and the one C routine that plain Rust calls.

#![no_std]

extern crate handlers;

/// `core` compares slices and arrays of integers through this.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(a: *const u8, b: *const u8, len: usize) -> i32 {
    for i in 0..len {
        // SAFETY: the caller passes two ranges of `len` readable bytes.
        let (a, b) = unsafe { (*a.add(i), *b.add(i)) };
        if a != b {
            return i32::from(a) - i32::from(b);
        }
    }
    0
}
