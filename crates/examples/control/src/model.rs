//! A network of two hidden layers, worked out one neuron at a time.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::math::mul_add;

/// Neurons in each hidden layer.
pub const WIDTH: usize = 64;

/// The cart's position and speed, and the pole's angle and angular speed.
pub type Observation = [f32; 4];

/// `N` inputs' weights for each of [`WIDTH`] neurons. Neighbouring lanes read neighbouring weights.
pub type Layer<const N: usize> = [[f32; WIDTH]; N];

/// From an observation to a force. It is odd, as the task is, so it has no biases.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Network {
    pub first: Layer<4>,
    pub second: Layer<WIDTH>,
    pub output: [f32; WIDTH],
}

/// One neuron's share of the network. Fetching it whole makes one wait for memory, not three.
pub struct Neuron {
    first: [f32; 4],
    second: [f32; WIDTH],
    output: f32,
}

impl Network {
    #[inline(always)]
    pub fn neuron(&self, index: usize) -> Neuron {
        Neuron {
            first: column(&self.first, index),
            second: column(&self.second, index),
            output: self.output[index],
        }
    }
}

impl Neuron {
    /// Its activation in the first layer.
    #[inline(always)]
    pub fn sense(&self, observation: Observation) -> f32 {
        saturate(sum::<4>(|i, total| mul_add(self.first[i], observation[i], total)))
    }

    /// Its activation in the second, from those of the first.
    #[inline(always)]
    pub fn relay(&self, sensed: impl Fn(usize) -> f32) -> f32 {
        saturate(sum::<WIDTH>(|i, total| mul_add(self.second[i], sensed(i), total)))
    }

    /// Its part of the force.
    #[inline(always)]
    pub fn vote(&self, sensed: impl Fn(usize) -> f32) -> f32 {
        self.output * self.relay(sensed)
    }
}

/// The force, from each neuron's vote.
#[inline(always)]
pub fn force(vote: impl Fn(usize) -> f32) -> f32 {
    sum::<WIDTH>(|i, total| total + vote(i))
}

#[inline(always)]
fn column<const N: usize>(layer: &Layer<N>, index: usize) -> [f32; N] {
    let mut weights = [0.0; N];
    for (weight, row) in weights.iter_mut().zip(layer) {
        *weight = row[index];
    }
    weights
}

/// The hard tanh.
#[inline(always)]
fn saturate(value: f32) -> f32 {
    value.clamp(-1.0, 1.0)
}

/// Adds `N` terms in four chains, in one order everywhere, so that every way gives the same bits.
#[inline(always)]
fn sum<const N: usize>(add: impl Fn(usize, f32) -> f32) -> f32 {
    let mut totals = [0.0; 4];
    for round in 0..N / 4 {
        for (chain, total) in totals.iter_mut().enumerate() {
            *total = add(4 * round + chain, *total);
        }
    }
    (totals[0] + totals[1]) + (totals[2] + totals[3])
}
