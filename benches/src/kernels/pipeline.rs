//! The image pipeline as launches. Each thread moves one [`Pixels`].

use sentinel_pixels::{Pixels, Transform};

use crate::thread;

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
