//! The two kinds of node: a filter and a mixer.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::math::mul_add;

/// Frames in a block.
pub const FRAMES: usize = 64;
/// The equaliser's bands.
pub const BANDS: usize = 8;

/// One block of one channel, aligned for wide loads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Signal(pub [f32; FRAMES]);

/// A second-order filter, with its `a` coefficients negated.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Biquad {
    pub b: [f32; 3],
    pub minus_a: [f32; 2],
}

/// What a filter carries from block to block: its last two inputs and outputs, the older first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct History {
    inputs: [f32; 2],
    outputs: [f32; 2],
}

/// One of a filter node's outputs. Each filter is applied to each input: output `voice` is input
/// `voice % inputs.len()` through filter `voice / inputs.len()`.
#[inline(always)]
pub fn filter(
    inputs: &[Signal],
    filters: &[Biquad],
    voice: usize,
    history: &mut History,
) -> Signal {
    let (voice, channels) = (voice as u32, inputs.len() as u32);
    let Signal(mut samples) = inputs[(voice % channels) as usize];
    let Biquad { b, minus_a } = filters[(voice / channels) as usize];
    let History { inputs: mut x, outputs: mut y } = *history;
    for sample in &mut samples {
        // The last output comes in last, so each sample waits for one operation on the one before.
        let fed = mul_add(b[0], *sample, mul_add(b[1], x[1], b[2] * x[0]));
        let output = mul_add(minus_a[0], y[1], mul_add(minus_a[1], y[0], fed));
        (x, y) = ([x[1], *sample], [y[1], output]);
        *sample = output;
    }
    *history = History { inputs: x, outputs: y };
    Signal(samples)
}

/// One sample of the mixer's output, whose channels lie one after another as each band's do.
#[inline(always)]
pub fn mix(bands: &[f32], gains: &[f32; BANDS], index: usize) -> f32 {
    let (samples, mut total) = (bands.len() / BANDS, 0.0);
    assert!(index < samples);
    for (band, &gain) in gains.iter().enumerate() {
        total = mul_add(gain, bands[band * samples + index], total);
    }
    total
}
