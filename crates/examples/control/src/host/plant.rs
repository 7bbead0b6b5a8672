//! The cart and its pole, and the training of a network to balance them.

use std::array;

use crate::model::{Network, Observation, WIDTH, force};

/// Kilograms, metres and seconds.
const CART_MASS: f32 = 1.0;
const POLE_MASS: f32 = 0.1;
const HALF_POLE: f32 = 0.5;
const GRAVITY: f32 = 9.81;

/// The pole leans by about 8 degrees.
pub const START: Observation = [0.0, 0.0, 0.14, 0.0];

/// The state after `push` newtons have acted on the cart for `seconds`.
pub fn advance(
    [position, speed, angle, spin]: Observation,
    push: f32,
    seconds: f32,
) -> Observation {
    let ((sin, cos), mass) = (angle.sin_cos(), CART_MASS + POLE_MASS);
    let drive = (push + POLE_MASS * HALF_POLE * spin * spin * sin) / mass;
    let tipping =
        (GRAVITY * sin - cos * drive) / (HALF_POLE * (4.0 / 3.0 - POLE_MASS * cos * cos / mass));
    let (speed, spin) = (
        speed + seconds * (drive - POLE_MASS * HALF_POLE * tipping * cos / mass),
        spin + seconds * tipping,
    );
    [position + seconds * speed, speed, angle + seconds * spin, spin]
}

/// The network's force, on the CPU.
pub fn evaluate(network: &Network, observation: Observation) -> f32 {
    let relayed = relayed(network, observation);
    force(|i| network.output[i] * relayed[i])
}

fn relayed(network: &Network, observation: Observation) -> [f32; WIDTH] {
    let sensed: [_; WIDTH] = array::from_fn(|i| network.neuron(i).sense(observation));
    array::from_fn(|i| network.neuron(i).relay(|from| sensed[from]))
}

/// A network with random hidden layers, whose output layer has learnt to copy a linear regulator.
pub fn train() -> Network {
    const REGULATOR: Observation = [3.0, 5.0, 45.0, 11.0];
    let mut random = fastrand::Rng::with_seed(1);
    let mut within = |limit: f32| limit * (2.0 * random.f32() - 1.0);
    let mut network = Network {
        first: array::from_fn(|_| array::from_fn(|_| within(1.5))),
        second: array::from_fn(|_| array::from_fn(|_| within(0.25))),
        output: [0.0; WIDTH],
    };
    for _ in 0..2000 {
        let observation = array::from_fn(|_| within(0.4));
        let wanted: f32 = REGULATOR.iter().zip(observation).map(|(gain, value)| gain * value).sum();
        let relayed = relayed(&network, observation);
        let error = wanted - force(|i| network.output[i] * relayed[i]);
        let energy = force(|i| relayed[i] * relayed[i]) + 0.01;
        for (weight, input) in network.output.iter_mut().zip(relayed) {
            *weight += 0.2 * error * input / energy;
        }
    }
    network
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_eight_seconds(push: impl Fn(Observation) -> f32) -> Observation {
        (0..8000).fold(START, |state, _| advance(state, push(state), 1e-3))
    }

    #[test]
    fn the_pole_falls_unless_the_network_acts() {
        let network = train();
        let balanced = after_eight_seconds(|state| evaluate(&network, state));
        assert!(balanced.iter().all(|value| value.abs() < 0.01), "{balanced:?}");
        let [.., angle, spin] = after_eight_seconds(|_| 0.0);
        assert!(angle.abs() + spin.abs() > 0.1);
    }
}
