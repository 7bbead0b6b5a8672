use std::ops::Range;

use super::Sent;
use crate::Error;

/// The damage that a source does to its stream, for testing. Each is a probability per packet.
/// A seed gives the same damage on every run, with any number of threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    /// The packet is not sent.
    pub loss: f64,
    /// It changes places with another of the same run of 256.
    pub reorder: f64,
    /// It is sent twice.
    pub duplicate: f64,
    /// Decides which packets are hit.
    pub seed: u64,
}

impl Faults {
    pub(super) fn check(&self) -> Result<(), Error> {
        for (name, chance) in
            [("loss", self.loss), ("reorder", self.reorder), ("duplicate", self.duplicate)]
        {
            if !(0.0..=1.0).contains(&chance) {
                return Err(Error::Setting(format!(
                    "{name} is a probability from 0 to 1, not {chance}"
                )));
            }
        }
        Ok(())
    }

    /// The numbers of the packets to send in place of `packets`, in the order to send them.
    pub(super) fn apply(&self, packets: Range<u64>, sent: &mut Sent) -> Vec<u64> {
        let mut random =
            fastrand::Rng::with_seed(fastrand::Rng::with_seed(self.seed).u64(..) ^ packets.start);
        let mut order = Vec::new();
        for packet in packets {
            if random.f64() < self.loss {
                sent.lost += 1;
                continue;
            }
            order.push(packet);
            if random.f64() < self.duplicate {
                sent.duplicated += 1;
                order.push(packet);
            }
        }
        for position in 0..order.len() {
            if random.f64() < self.reorder {
                let other = random.usize(..order.len());
                order.swap(position, other);
            }
        }
        order
    }
}
