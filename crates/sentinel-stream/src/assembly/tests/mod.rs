mod model;
mod rig;

use std::net::Ipv4Addr;

use self::rig::{Rig, Sender, rules};
use super::*;

fn lost(rig: &Rig) -> ImageLosses {
    rig.assembler.counters().lost
}

fn rejected(rig: &Rig, cause: Reject) -> u64 {
    rig.assembler.counters().packets.rejected(cause)
}

/// Ends the stream, and asserts that these images came in one run with nothing lost.
#[track_caller]
fn expect_clean(rig: &mut Rig, images: impl IntoIterator<Item = u64>) {
    rig.finish();
    rig.expect(images);
    assert_eq!((lost(rig).total(), rig.assembler.counters().restarts), (0, 0));
}

const CAMERA: Sender = Sender { host: 1, epoch: 7, content: 1 };
const STRAY: Sender = Sender { content: 0, ..CAMERA };
const AGAIN: Sender = Sender { content: 2, ..CAMERA };
const NEXT_EPOCH: Sender = Sender { epoch: 8, ..AGAIN };

#[test]
fn joining_in_the_middle_of_an_image_costs_that_image() {
    let mut rig = Rig::standard();
    rig.send_packets(CAMERA, 100..512);
    rig.pause(101);
    rig.expect(7..32);
    assert_eq!(lost(&rig), ImageLosses { timed_out: 1, ..Default::default() });
    assert_eq!(rig.assembler.counters().wasted_packets, 12);
}

#[test]
fn a_batch_may_come_backwards_even_at_the_start() {
    let mut rig = Rig::standard();
    rig.send_packets(CAMERA, (0..256).rev());
    expect_clean(&mut rig, 0..16);
}

#[test]
fn a_missing_fragment_costs_one_image() {
    let mut rig = Rig::standard();
    rig.send_packets(CAMERA, (0..100 * 16).filter(|&number| number != 40));
    rig.expect((0..100).filter(|&image| image != 2));
    assert_eq!(lost(&rig), ImageLosses { overtaken: 1, ..Default::default() });
}

#[test]
fn a_pause_costs_the_image_only_past_the_timeout() {
    for (pause, delivered) in [(100, vec![0, 1, 2]), (101, vec![0, 2])] {
        let mut rig = Rig::standard();
        rig.send_packets(CAMERA, 0..28);
        rig.pause(pause);
        rig.send_packets(CAMERA, 28..48);
        rig.finish();
        let late = 3 - delivered.len() as u64;
        assert_eq!((lost(&rig).timed_out, rejected(&rig, Reject::Late)), (late, 4 * late));
        rig.expect(delivered);
    }
}

#[test]
fn duplicates_are_counted_before_and_after_delivery() {
    let mut rig = Rig::standard();
    rig.send_packets(CAMERA, (0..32).flat_map(|number| [number; 2]));
    rig.send_images(CAMERA, 0..2);
    expect_clean(&mut rig, 0..2);
    assert_eq!(rejected(&rig, Reject::Duplicate), 64);
}

#[test]
fn ids_may_wrap_even_across_silence() {
    let mut rig = Rig::wrapping(65_535);
    for images in [65_500..65_520, 65_536..65_550, 65_520..65_536] {
        rig.send_images(CAMERA, images);
    }
    expect_clean(&mut rig, 65_500..65_550);

    let mut rig = Rig::wrapping(65_535);
    for image in 65_533..65_539 {
        rig.send_images(CAMERA, image..image + 1);
        rig.pause(1000);
    }
    expect_clean(&mut rig, 65_533..65_539);
}

#[test]
fn an_outage_shows_as_a_gap() {
    for (after, pause) in [(30_000_000_000, 0), (30_000_000_000, 500), (70, 0)] {
        let mut rig = Rig::standard();
        rig.send_images(CAMERA, 0..2);
        rig.pause(pause);
        rig.send_images(CAMERA, after..after + 2);
        rig.pause(101);
        rig.expect([0, 1, after, after + 1]);
        assert_eq!(lost(&rig), ImageLosses { missing: after - 2, ..Default::default() });
    }
}

#[test]
fn a_few_strays_cost_nothing_wherever_they_come() {
    let others = [Sender { epoch: 9, ..STRAY }, Sender { host: 2, ..STRAY }];
    let kinds = [
        (STRAY, 1 << 40),
        (STRAY, 1060),
        (STRAY, 1030),
        (STRAY, 1012),
        (STRAY, 1005),
        (STRAY, 0),
        (STRAY, 990),
    ];
    for (stray, image) in kinds.into_iter().chain(others.map(|other| (other, 1001))) {
        for (position, pause) in
            [0, 1, 24, 32, 20 * 16].into_iter().flat_map(|at| [(at, 0), (at, 500)])
        {
            let mut rig = Rig::standard();
            for number in 0..=20 * 16 {
                if number == position {
                    rig.send_packets(stray, [15, 3, 4].map(|fragment| 16 * image + fragment));
                }
                rig.pause(if number % 16 == 0 { pause } else { 0 });
                rig.send_packets(CAMERA, (number < 20 * 16).then_some(16_000 + number));
            }
            rig.finish();
            let case = format!("{stray:?} {image} at {position}, {pause} ms");
            assert_eq!(rig.sequences(), Vec::from_iter(1000..1020), "{case}");
            assert!(
                rig.delivered.iter().all(|image| image.content == Some(CAMERA.content)),
                "{case}"
            );
            assert_eq!((lost(&rig).total(), rig.assembler.counters().restarts), (0, 0), "{case}");
        }
    }
}

#[test]
fn a_stray_image_costs_nothing_while_the_stream_goes_on() {
    for (stray, image) in [(STRAY, 1 << 40), (Sender { epoch: 9, ..STRAY }, 0)] {
        let mut rig = Rig::standard();
        rig.send_images(CAMERA, 0..4);
        rig.send_images(stray, image..image + 1);
        rig.send_images(CAMERA, 4..8);
        expect_clean(&mut rig, 0..8);
    }
}

#[test]
fn a_new_epoch_is_followed_from_its_first_packet_and_the_old_one_refused() {
    for images in [1, 100] {
        let mut rig = Rig::standard();
        rig.send_packets(CAMERA, 0..44);
        rig.send_images(NEXT_EPOCH, 0..images);
        rig.send_images(Sender { epoch: 9, ..AGAIN }, 0..2);
        rig.pause(101);
        rig.send_images(Sender { epoch: 9, ..AGAIN }, 2..3);
        rig.send_packets(CAMERA, 44..48);
        rig.expect([0, 1].into_iter().chain(3..images + 6));
        let first = &rig.delivered[2].image;
        assert_eq!((first.source_sequence, first.epoch, first.facts.run), (0, 8, 1));
        assert_eq!((lost(&rig).total(), rig.assembler.counters().restarts), (1, 2));
        assert_eq!(rejected(&rig, Reject::WrongEpoch), 4);
    }
}

#[test]
fn ids_that_go_back_after_silence_are_a_restart() {
    for (mut rig, first_run) in [
        (Rig::standard(), 0..64),
        (Rig::standard(), 0..2),
        (Rig::standard(), 5000..5002),
        (Rig::wrapping(65_535), 65_500..65_502),
    ] {
        rig.send_images(CAMERA, first_run.clone());
        rig.pause(2000);
        rig.send_images(AGAIN, 1..65);
        rig.finish();
        rig.expect(first_run.start..first_run.end + 64);
        assert_eq!((lost(&rig).total(), rig.assembler.counters().restarts), (0, 1));
    }
}

#[test]
fn a_restart_with_no_silence_loses_nothing() {
    let lengths = [(4, 4), (60, 60), (60, 5), (16, 100), (70, 70), (500, 100)];
    for ((old, new), pause) in lengths.into_iter().flat_map(|both| [(both, 0), (both, 30)]) {
        for first in [0, 1000] {
            let mut rig = Rig::standard();
            rig.send_images(CAMERA, first..first + old);
            for image in first..first + new {
                rig.pause(pause);
                rig.send_images(AGAIN, image..image + 1);
            }
            rig.finish();
            rig.expect(first..first + old + new);
            let (before, after) = rig.delivered.split_at(old as usize);
            assert!(before.iter().all(|one| one.content == Some(CAMERA.content)));
            assert!(after.iter().all(|one| one.content == Some(AGAIN.content)));
            assert_eq!((lost(&rig).total(), rig.assembler.counters().restarts), (0, 1));
        }
    }
}

#[test]
fn a_quick_restart_fills_no_hole_of_the_old_run() {
    for hole in [9, 16, 5 * 16 + 3, 19 * 16] {
        let mut rig = Rig::standard();
        rig.send_packets(CAMERA, (0..20 * 16).filter(|&number| number != hole));
        rig.send_images(AGAIN, 0..30);
        rig.finish();
        rig.expect((0..50).filter(|&image| image != hole / 16));
        assert_eq!(lost(&rig), ImageLosses { unfinished: 1, ..Default::default() });
    }
}

#[test]
fn whole_images_that_prove_no_restart_are_counted() {
    for (old, again) in [(2, 0..2), (40, 20..40), (200, 0..20)] {
        let mut rig = Rig::standard();
        rig.send_images(CAMERA, 0..old);
        rig.send_images(CAMERA, again.clone());
        rig.send_images(CAMERA, old..250);
        expect_clean(&mut rig, 0..250);
        assert_eq!(rig.assembler.counters().repeated, again.end - again.start);
        assert_eq!(rig.assembler.next_notice(), Some(Notice::Repeats));
    }
}

#[test]
fn a_link_that_repeats_every_packet_is_no_restart() {
    for (lag, pause) in [(0_u64, 0), (0, 500), (5, 0), (100, 0)] {
        let mut rig = Rig::standard();
        for number in 0..20 * 16 + lag {
            rig.pause(if number % 16 == 0 { pause } else { 0 });
            let both = [Some(number).filter(|_| number < 20 * 16), number.checked_sub(lag)];
            rig.send_packets(CAMERA, both.into_iter().flatten());
        }
        expect_clean(&mut rig, 0..20);
    }
}

#[test]
fn a_packet_from_the_far_end_of_the_window_may_come_at_the_start() {
    for (first, position) in [(0, 0), (0, 5), (1000, 0), (1000, 5), (1000, 15)] {
        let mut rig = Rig::standard();
        let mut packets = Vec::from_iter(16 * first..16 * (first + 100));
        packets[position..=63 * 16].rotate_right(1);
        rig.send_packets(CAMERA, packets);
        expect_clean(&mut rig, first..first + 100);
    }
}

#[test]
fn a_second_source_never_takes_over_and_is_named_once() {
    for other in [Sender { host: 2, ..AGAIN }, NEXT_EPOCH] {
        let mut rig = Rig::standard();
        for image in 0..60 {
            rig.send_images(CAMERA, image.min(30)..(image + 1).min(30));
            rig.send_images(other, image..image + 1);
            rig.pause(20);
        }
        expect_clean(&mut rig, 0..30);
        assert!(rig.delivered.iter().all(|image| image.content == Some(CAMERA.content)));
        assert_eq!(
            rejected(&rig, Reject::OtherSource) + rejected(&rig, Reject::WrongEpoch),
            60 * 16
        );
        assert_eq!(std::iter::from_fn(|| rig.assembler.next_notice()).count(), 1);
    }
}

#[test]
fn a_second_module_never_takes_over_however_slow_the_first() {
    let layout = Layout { has_lasting_epoch: true, ..Rig::standard().layout };
    let mut rig = Rig::of(layout, rules());
    for image in 0..5 {
        rig.send_images(CAMERA, image..image + 1);
        rig.send_images(NEXT_EPOCH, image..image + 1);
        rig.pause(500);
    }
    expect_clean(&mut rig, 0..5);
    assert!(rig.delivered.iter().all(|image| image.content == Some(CAMERA.content)));
}

#[test]
fn ids_closer_than_the_step_are_never_mixed() {
    let mut rig = Rig::of(Layout { step: 2, ..Rig::standard().layout }, rules());
    rig.send_packets(CAMERA, (0..32).filter(|&number| number != 3));
    rig.finish();
    rig.expect([]);
    assert_eq!((lost(&rig).total(), rejected(&rig, Reject::WrongGeometry)), (1, 16));
}

#[test]
fn a_stream_can_be_chosen() {
    let from = vec![Ipv4Addr::new(192, 0, 2, 2).into()];
    for (choice, chosen) in [
        (Choice { epoch: Some(8), ..Choice::default() }, NEXT_EPOCH),
        (Choice { from, ..Choice::default() }, Sender { host: 2, ..AGAIN }),
    ] {
        let mut rig = Rig::new(16, Rules { choice, ..rules() });
        rig.send_images(CAMERA, 0..4);
        rig.send_images(chosen, 10..12);
        expect_clean(&mut rig, 10..12);
    }
}

#[test]
fn a_run_ends_after_the_images_that_were_asked_for() {
    for (sent, missing) in [(3..6, 5), (3..40, 0)] {
        let mut rig = Rig::new(16, Rules { images: Some(8), ..rules() });
        rig.send_images(CAMERA, sent);
        rig.finish();
        rig.expect(3..11 - missing);
        assert_eq!(lost(&rig), ImageLosses { missing, ..Default::default() });
    }
}

#[test]
fn a_kept_image_says_what_it_lacks() {
    let mut rig = Rig::new(16, Rules { keeps_incomplete: true, ..rules() });
    rig.send_packets(CAMERA, (0..48).filter(|number| ![16, 20, 21, 47].contains(number)));
    expect_clean(&mut rig, 0..3);
    let missing = rig
        .delivered
        .iter()
        .map(|one| one.image.facts.missing.iter().map(|hole| (hole.start, hole.end)).collect());
    assert_eq!(Vec::<Vec<_>>::from_iter(missing), [vec![], vec![(0, 1), (4, 6)], vec![(15, 16)]]);
}

#[test]
fn an_image_without_a_slot_is_lost_whole() {
    let mut rig = Rig::standard();
    rig.has_slots = false;
    rig.send_images(CAMERA, 0..1);
    rig.has_slots = true;
    rig.send_images(CAMERA, 1..2);
    rig.expect(1..2);
    assert_eq!((lost(&rig).no_slot, rejected(&rig, Reject::NoSlot)), (1, 16));
}
