//! The same graph in plain loops.

use bytemuck::{Zeroable, cast_slice, cast_slice_mut};

use super::patch::{Changes, Patch};
use crate::model::{BANDS, Biquad, History, Signal, filter, mix};

struct Bank {
    filters: Vec<Biquad>,
    histories: Vec<History>,
    outputs: Vec<Signal>,
}

impl Bank {
    fn new(channels: usize, filters: &[Biquad]) -> Self {
        let voices = channels * filters.len();
        Self {
            filters: filters.to_vec(),
            histories: vec![History::zeroed(); voices],
            outputs: vec![Signal::zeroed(); voices],
        }
    }

    fn run(&mut self, inputs: &[Signal]) -> &[Signal] {
        for (voice, history) in self.histories.iter_mut().enumerate() {
            self.outputs[voice] = filter(inputs, &self.filters, voice, history);
        }
        &self.outputs
    }
}

/// Something that processes one block after another, in place.
pub fn equaliser(channels: usize, patch: &Patch) -> impl FnMut(Changes, &mut [Signal]) + use<> {
    let (mut high_pass, mut bands) =
        (Bank::new(channels, &[patch.high_pass()]), Bank::new(channels, &patch.bands()));
    let (mut gains, mut low_pass) = ([0.0; BANDS], Bank::new(channels, &[Biquad::zeroed()]));
    move |changes, block| {
        gains = changes.gains.unwrap_or(gains);
        low_pass.filters[0] = changes.low_pass.unwrap_or(low_pass.filters[0]);
        let bands = cast_slice(bands.run(high_pass.run(block)));
        for (index, sample) in cast_slice_mut(block).iter_mut().enumerate() {
            *sample = mix(bands, &gains, index);
        }
        block.copy_from_slice(low_pass.run(block));
    }
}
