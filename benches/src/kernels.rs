//! The image pipeline as ordinary kernel launches, which the benchmarks compare it with.
//!
//! Each thread of either kernel moves one [`Pixels`](sentinel_pixels::Pixels).

#![cfg_attr(target_os = "cuda", no_std, feature(abi_ptx, stdarch_nvptx))]

/// The kernels `place(payload, place)` and `transform(image, scale, offset)`.
#[cfg(not(target_os = "cuda"))]
pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/sentinel.ptx"));

#[cfg(not(target_os = "cuda"))]
include!(concat!(env!("OUT_DIR"), "/sentinel.rs"));

#[cfg(target_os = "cuda")]
#[allow(unsafe_code)]
mod kernels {
    use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x};

    use sentinel_pixels::{Pixels, Transform};

    fn thread() -> usize {
        // SAFETY: these only read special registers.
        unsafe { _block_idx_x() as usize * _block_dim_x() as usize + _thread_idx_x() as usize }
    }

    /// # Safety
    /// Both must have an element for each thread of the grid.
    #[unsafe(no_mangle)]
    unsafe extern "ptx-kernel" fn place(payload: *const Pixels, place: *mut Pixels) {
        // SAFETY: promised by the caller.
        unsafe { *place.add(thread()) = *payload.add(thread()) };
    }

    /// # Safety
    /// The image must have an element for each thread of the grid.
    #[unsafe(no_mangle)]
    unsafe extern "ptx-kernel" fn transform(image: *mut Pixels, scale: f32, offset: f32) {
        let Some(transform) = Transform::new(scale, offset) else {
            return;
        };
        // SAFETY: promised by the caller.
        let pixels = unsafe { &mut *image.add(thread()) };
        let old = *pixels;
        *pixels = Pixels::from_fn(|i| transform.apply(old.get(i)));
    }
}
