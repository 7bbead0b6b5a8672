//! Random streams with loss, reordering, strays, restarts and a second source, held against what
//! was sent.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::rig::{Rig, Sender, rules};
use crate::assembly::Rules;

/// What was sent of each image, by its run's content and its number.
type Sent = BTreeMap<(u32, u64), BTreeSet<u64>>;

struct Scenario {
    random: Rng,
    rig: Rig,
    fragments: u64,
    /// Packets are shuffled within this many images.
    depth: u64,
    sent: Sent,
    /// The images of all runs, whether or not any packet of theirs was sent.
    images: u64,
}

impl Scenario {
    /// The packets of a run as they arrive. Its first and last eight images are spared, since nothing
    /// can tell of a loss before or after all that came.
    fn damaged(&mut self, first: u64, count: u64) -> Vec<u64> {
        let (fragments, random) = (self.fragments, &mut self.random);
        let [loss, duplicates, swaps] =
            [0.02, 0.05, 0.3].map(|most| most * f64::from(random.u8(..2)));
        let outage = first + random.u64(2..count);
        let outage = outage..outage + random.u64(..20) * u64::from(random.bool());
        let middle = (first + 8) * fragments..(first + count - 8) * fragments;
        let mut packets = Vec::new();
        for number in first * fragments..(first + count) * fragments {
            let is_lost = random.f64() < loss || outage.contains(&(number / fragments));
            if !(is_lost && middle.contains(&number)) {
                packets.extend(std::iter::repeat_n(
                    number,
                    1 + usize::from(random.f64() < duplicates),
                ));
            }
        }
        let block = self.depth * fragments;
        for neighbours in packets.chunk_by_mut(|a, b| a / block == b / block) {
            for index in 0..neighbours.len() {
                if random.f64() < swaps && middle.contains(&neighbours[0]) {
                    neighbours.swap(index, random.usize(..neighbours.len()));
                }
            }
        }
        packets
    }

    fn run(&mut self, sender: Sender, first: u64, has_second_source: bool) {
        let count = self.random.u64(40..120);
        self.images += count;
        for (index, number) in self.damaged(first, count).into_iter().enumerate() {
            // A stray at the window's far end leaves room for only so much reordering.
            if self.depth <= 8 && (self.random.u32(..300) == 0 || index == 0 && self.random.bool())
            {
                let stray = Sender { content: 0, ..sender };
                let (stray, image) = match self.random.u8(..3) {
                    0 => {
                        (Sender { epoch: self.random.u64(100..), ..stray }, number / self.fragments)
                    }
                    1 => (Sender { host: self.random.u8(3..), ..stray }, number / self.fragments),
                    _ => (
                        stray,
                        first
                            + count
                            + self.random.u64(20..1 << 30) % (1 << self.random.u8(5..30))
                            + 20,
                    ),
                };
                self.rig.send_packets(
                    stray,
                    [image * self.fragments + self.random.u64(..self.fragments)],
                );
            }
            self.rig.send_packets(sender, [number]);
            self.sent.entry((sender.content, number / self.fragments)).or_default().insert(number);
            if has_second_source && index >= 4 {
                self.rig.send_packets(Sender { host: 2, content: 99, ..sender }, [number]);
            }
        }
    }
}

#[test]
fn each_image_that_was_sent_whole_is_delivered_once_under_its_own_number() {
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let fragments = random.choice([1, 2, 5, 16, 40]).unwrap();
        let window = random.choice([1_u64, 2, 7, 64, 200]).unwrap();
        let rig = Rig::new(fragments as usize, Rules { window: window as usize, ..rules() });
        let (runs, has_second_source) = (random.u32(1..4), random.bool());
        let depth = random.u64(1..=window);
        let mut scenario = Scenario { random, rig, fragments, depth, sent: Sent::new(), images: 0 };

        let (mut epoch, mut first) = (7, scenario.random.u64(..3) * 1000);
        let start = first;
        for content in 1..=runs {
            scenario.run(Sender { host: 1, epoch, content }, first, has_second_source);
            // The next run has a new epoch, or silence before it, or both. The second may have
            // neither, if the window is longer than an outage.
            let ways = if content == 1 && window > 20 { 4 } else { 3 };
            let ways = &[(1, 0), (0, 1), (1, 1), (0, 0)][..ways];
            let &(is_new, is_silent) = scenario.random.choice(ways).unwrap();
            scenario.rig.pause(is_silent * 150);
            (epoch, first) = (epoch + is_new, scenario.random.u64(..=first.min(1)));
        }
        let Scenario { mut rig, sent, images, .. } = scenario;
        rig.finish();

        let counters = *rig.assembler.counters();
        let case = format!("seed {seed}: {fragments} fragments, window {window}, {counters:?}");
        let whole = sent.iter().filter(|(_, packets)| packets.len() as u64 == fragments);
        let whole = Vec::from_iter(whole.map(|(&(content, number), _)| (Some(content), number)));
        let delivered = rig.delivered.iter().map(|one| (one.content, one.image.source_sequence));
        let delivered = Vec::from_iter(delivered);
        let difference =
            (0..=whole.len()).map(|i| (delivered.get(i), whole.get(i))).find(|(a, b)| a != b);
        assert_eq!(difference, None, "{case}");
        assert_eq!(whole.len() as u64 + counters.lost.total(), images, "{case}");
        assert_eq!(counters.restarts, u64::from(runs - 1), "{case}");
        let sequences = rig.sequences();
        assert!(sequences.is_sorted_by(|a, b| a < b), "{case}");
        assert_eq!(
            (sequences[0], sequences[whole.len() - 1]),
            (start, start + images - 1),
            "{case}"
        );
        let used = whole.len() as u64 * fragments + counters.wasted_packets;
        assert_eq!(counters.packets.accepted(), used, "{case}");
    }
}
