//! The baselines' kernels. Each runs as one block with a thread for each output, and needs its
//! pointers to be valid for that, with outputs that overlap no input.
#![allow(unsafe_code)]

use core::arch::nvptx::{_block_dim_x, _thread_idx_x};
use core::slice::from_raw_parts;

use crate::model::{self, BANDS, Biquad, History, Signal};

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn filter(
    inputs: *const Signal,
    channels: usize,
    filters: *const Biquad,
    count: usize,
    histories: *mut History,
    outputs: *mut Signal,
) {
    // SAFETY: promised by the caller.
    unsafe {
        let (inputs, filters) = (from_raw_parts(inputs, channels), from_raw_parts(filters, count));
        let voice = _thread_idx_x() as usize;
        *outputs.add(voice) = model::filter(inputs, filters, voice, &mut *histories.add(voice));
    }
}

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn mix(bands: *const f32, gains: &[f32; BANDS], output: *mut f32) {
    // SAFETY: promised by the caller.
    unsafe {
        let (bands, index) =
            (from_raw_parts(bands, BANDS * _block_dim_x() as usize), _thread_idx_x() as usize);
        *output.add(index) = model::mix(bands, gains, index);
    }
}

/// Copies a parameter, a word to a thread.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn set(parameter: *mut f32, value: *const f32) {
    // SAFETY: promised by the caller.
    unsafe { *parameter.add(_thread_idx_x() as usize) = *value.add(_thread_idx_x() as usize) }
}
