use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const RULES: Rules = Rules { window: 64, timeout: Duration::from_millis(100), epoch: None };

/// An assembler in virtual time, whose slots are named after their images.
struct Rig {
    assembler: Assembler,
    geometry: Geometry,
    epoch: u64,
    now: Duration,
    packets: PacketCounts,
}

impl Rig {
    fn new(geometry: Geometry, rules: Rules) -> Self {
        let (assembler, packets) = (Assembler::new(geometry, rules), PacketCounts::default());
        Self { assembler, geometry, epoch: 7, now: Duration::ZERO, packets }
    }

    fn standard() -> Self {
        Self::new(Geometry::STANDARD, RULES)
    }

    fn send(&mut self, image: u64, fragment: usize) -> Result<Placement, Reject> {
        let header = Header::new(&self.geometry, self.epoch, image, fragment);
        let verdict = self.assembler.accept(&header, usize::MAX, self.now, |s| Some(s as usize));
        self.packets.record(&verdict);
        verdict
    }

    /// Sends the packets with these numbers, counted from the first of image 0.
    fn send_packets(&mut self, numbers: impl IntoIterator<Item = u64>) {
        let fragments = self.geometry.fragments_per_image() as u64;
        for number in numbers {
            let _ = self.send(number / fragments, (number % fragments) as usize);
        }
    }

    fn send_images(&mut self, images: Range<u64>) {
        let fragments = self.geometry.fragments_per_image() as u64;
        self.send_packets(images.start * fragments..images.end * fragments);
    }

    fn pause(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        self.assembler.expire(self.now);
    }

    fn complete(&mut self) -> Vec<ImageId> {
        std::iter::from_fn(|| self.assembler.next_outcome()).filter_map(|o| o.complete).collect()
    }

    #[track_caller]
    fn expect(&mut self, sequences: impl IntoIterator<Item = u64>) {
        let delivered: Vec<_> = self.complete().iter().map(|id| id.sequence).collect();
        assert_eq!(delivered, Vec::from_iter(sequences));
    }
}

#[test]
fn joining_at_slot_100_costs_the_partial_image() {
    let mut rig = Rig::standard();
    rig.send_packets(100..512);
    rig.pause(101);
    rig.expect(7..32);
    assert_eq!(rig.assembler.losses(), ImageLosses { timed_out: 1, ..Default::default() });
    assert_eq!(rig.assembler.wasted_packets(), 12);
}

#[test]
fn a_batch_may_come_backwards_even_at_the_start() {
    let mut rig = Rig::standard();
    rig.send_packets((0..256).rev());
    rig.expect(0..16);
}

#[test]
fn a_missing_fragment_costs_one_image() {
    let mut rig = Rig::standard();
    rig.send_packets((0..100 * 16).filter(|&number| number != 40));
    rig.expect((0..100).filter(|&image| image != 2));
    assert_eq!(rig.assembler.losses(), ImageLosses { overtaken: 1, ..Default::default() });
}

#[test]
fn a_pause_costs_the_image_only_past_the_timeout() {
    for (pause, delivered) in [(100, 0..2), (101, 1..2)] {
        let mut rig = Rig::standard();
        rig.send_packets([0]);
        rig.pause(pause);
        rig.send_packets(1..32);
        assert_eq!(rig.assembler.losses().timed_out, delivered.start);
        assert_eq!(rig.packets.rejected(Reject::Late), delivered.start * 15);
        rig.expect(delivered);
    }
}

#[test]
fn nothing_expires_while_a_queue_is_behind() {
    let mut rig = Rig::standard();
    rig.send_packets(0..8);
    rig.now += Duration::from_secs(5);
    rig.send_images(1..2);
    rig.assembler.expire(Duration::from_millis(50));
    rig.send_packets(8..16);
    rig.expect(0..2);
}

#[test]
fn duplicates_are_counted_before_and_after_delivery() {
    let mut rig = Rig::standard();
    rig.send_packets((0..32).flat_map(|number| [number; 2]));
    rig.send_images(0..2);
    rig.expect(0..2);
    assert_eq!(rig.packets.rejected(Reject::Duplicate), 64);
}

#[test]
fn the_batch_id_may_wrap() {
    let mut rig = Rig::standard();
    let wrap = 16 << 32;
    for images in [wrap - 32..wrap - 16, wrap..wrap + 16, wrap - 16..wrap] {
        rig.send_images(images);
    }
    rig.pause(101);
    rig.expect(wrap - 32..wrap + 16);
}

#[test]
fn an_outage_shows_as_a_gap() {
    let mut rig = Rig::standard();
    let after = 30_000_000_000;
    rig.send_images(0..2);
    rig.send_images(after..after + 2);
    rig.pause(101);
    rig.expect([0, 1, after, after + 1]);
    assert_eq!(rig.assembler.losses(), ImageLosses { missing: after - 2, ..Default::default() });
}

#[test]
fn a_new_epoch_is_followed_and_the_old_one_refused() {
    let mut rig = Rig::standard();
    rig.send_packets(0..40);
    rig.expect(0..2);
    rig.epoch = 8;
    rig.send_images(0..1);
    assert_eq!(rig.complete(), [ImageId { sequence: 3, source_sequence: 0, epoch: 8 }]);
    assert_eq!((rig.assembler.losses().unfinished, rig.assembler.restarts()), (1, 1));
    rig.epoch = 7;
    assert_eq!(rig.send(2, 8), Err(Reject::WrongEpoch));
}

#[test]
fn a_pinned_epoch_ignores_all_others() {
    let mut rig = Rig::new(Geometry::STANDARD, Rules { epoch: NonZeroU64::new(8), ..RULES });
    assert_eq!(rig.send(0, 0), Err(Reject::WrongEpoch));
    rig.epoch = 8;
    rig.send_images(0..1);
    rig.expect(0..1);
}

#[test]
fn the_stream_is_found_again_after_a_stray() {
    for (epoch, image) in [(7, 1 << 30), (8, 0)] {
        let mut rig = Rig::standard();
        rig.send_images(0..1);
        rig.epoch = epoch;
        rig.send(image, 0).unwrap();
        rig.epoch = 7;
        for image in 1..300 {
            rig.send_images(image..image + 1);
            rig.pause(1);
        }
        let found: Vec<_> = rig.complete().iter().map(|id| id.source_sequence).collect();
        assert_eq!(found, Vec::from_iter([0].into_iter().chain(102..300)));
    }
}

#[test]
fn an_image_without_a_slot_is_lost_whole() {
    let mut rig = Rig::standard();
    let header = Header::new(&rig.geometry, 7, 0, 0);
    assert_eq!(rig.assembler.accept(&header, 8192, rig.now, |_| None), Err(Reject::NoSlot));
    rig.send_packets(1..32);
    rig.expect(1..2);
    assert_eq!((rig.assembler.losses().no_slot, rig.packets.rejected(Reject::NoSlot)), (1, 15));
}

#[test]
fn another_geometry_or_a_cut_payload_is_rejected() {
    let mut assembler = Assembler::new(Geometry::STANDARD, RULES);
    let mut offer = |geometry: Geometry, captured| {
        assembler.accept(&Header::new(&geometry, 7, 0, 0), captured, Duration::ZERO, |_| Some(0))
    };
    let short_batch = Geometry::new(256, 256, 8192, Some(8)).unwrap();
    let small_fragments = Geometry::new(256, 256, 4096, Some(8)).unwrap();
    assert_eq!(offer(short_batch, 8192), Err(Reject::WrongGeometry));
    assert_eq!(offer(small_fragments, 4096), Err(Reject::WrongGeometry));
    assert_eq!(offer(Geometry::STANDARD, 8191), Err(Reject::Truncated));
}

/// The same rules, with a map of every image and no thought for memory or speed.
#[derive(Default)]
struct Model {
    images: BTreeMap<u64, (BTreeSet<usize>, Duration)>,
    oldest: u64,
    delivered: Vec<u64>,
}

impl Model {
    fn send(&mut self, image: u64, fragment: usize, rig: &Rig) -> bool {
        let Rules { window, timeout, .. } = rig.assembler.rules;
        let floor = (image + 1).saturating_sub(window as u64);
        if self.images.is_empty() {
            self.oldest = floor;
        }
        for open in self.oldest..=image {
            self.images.entry(open).or_insert((BTreeSet::new(), rig.now + timeout));
        }
        let accepted =
            image >= self.oldest && self.images.get_mut(&image).unwrap().0.insert(fragment);
        if accepted {
            self.images.get_mut(&image).unwrap().1 = rig.now + timeout;
        }
        self.settle(rig, |image, _| image < floor);
        accepted
    }

    fn settle(&mut self, rig: &Rig, give_up: impl Fn(u64, Duration) -> bool) {
        while let Some((fragments, deadline)) = self.images.get(&self.oldest) {
            if fragments.len() == rig.geometry.fragments_per_image() {
                self.delivered.push(self.oldest);
            } else if !give_up(self.oldest, *deadline) {
                break;
            }
            self.oldest += 1;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn agrees_with_a_simple_model(
        fragments in prop_oneof![1..5usize, 63..67usize],
        window in 1..12usize,
        first_image in prop_oneof![0..20u64, (1000 << 32) - 40..(1000u64 << 32) - 12],
        // Each step moves on, sends a packet from up to 11 back, and perhaps pauses.
        steps in prop::collection::vec((
            prop_oneof![200 => Just(1u64), 20 => Just(0), 1 => 2..60u64],
            prop_oneof![12 => Just(0u64), 1 => 0..12u64],
            prop_oneof![30 => Just(0u64), 1 => 0..150u64],
        ), 1..900),
    ) {
        // No run of packets fills such a batch, so none is taken for a restart.
        let geometry = Geometry::new(fragments, 1, 2, Some(if fragments < 64 { 1000 } else { 500 })).unwrap();
        let first_image = first_image / (1000 / geometry.images_per_batch() as u64);
        let (mut rig, mut model) = (Rig::new(geometry, Rules { window, ..RULES }), Model::default());
        let (start, fragments) = (first_image * fragments as u64, fragments as u64);
        let (mut position, mut delivered) = (start, Vec::new());

        for (step, (advance, back, pause)) in steps.into_iter().enumerate() {
            let number = position.saturating_sub(back).max(start);
            let (image, fragment) = (number / fragments, (number % fragments) as usize);
            let expected = model.send(image, fragment, &rig);
            let placement = Placement { slot: image as usize, fragment };
            prop_assert_eq!(rig.send(image, fragment).ok(), expected.then_some(placement), "step {}", step);
            rig.pause(pause);
            model.settle(&rig, |_, deadline| deadline < rig.now);
            delivered.extend(rig.complete().iter().map(|id| id.sequence));
            prop_assert_eq!(&delivered, &model.delivered);
            position += advance;
        }

        rig.assembler.finish();
        model.settle(&rig, |_, _| true);
        delivered.extend(rig.complete().iter().map(|id| id.sequence));
        prop_assert_eq!(&delivered, &model.delivered);
        let delivered = delivered.len() as u64;
        prop_assert_eq!(delivered + rig.assembler.losses().total(), model.oldest - first_image);
        prop_assert_eq!(delivered * fragments + rig.assembler.wasted_packets(), rig.packets.accepted());
    }
}
