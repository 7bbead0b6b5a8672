//! The handlers, the slots and the validator.

use std::task::Poll;
use std::time::Duration;

use sentinel_host::{Backend, Bus, Config, Memory};
use sentinel_pixels::{Assemble, Fragments};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, Stage, bus_config};
use sentinel_stream::slots::SlotPool;
use sentinel_stream::{Geometry, PixelOps, Transform, Validation, Validator, pattern};

use crate::frames::{self, ETHERNET};
use crate::{Output, Test, assembling, assert_is_pattern, assert_says, bus, config, small, tests};

pub const TESTS: &[Test] = tests![
    the_gpus_build_of_the_handlers_agrees_with_the_hosts,
    the_transform_is_exact_for_every_pixel_value,
    any_geometry_is_placed_right_in_either_memory,
    the_validator_finds_any_one_wrong_pixel,
    a_replay_waits_for_slots_and_works_around_a_held_one,
    holding_every_slot_is_an_error_and_not_a_hang,
    an_image_whose_handler_failed_is_not_delivered,
    a_lease_is_current_until_it_is_dropped,
    sizes_past_the_limits_are_refused,
];

fn generated(geometry: Geometry, images: u64) -> Generated {
    Generated::new(&geometry, 1 << 20, Some(images)).unwrap()
}

/// The builds are compared before the device is looked for, so this needs none.
fn the_gpus_build_of_the_handlers_agrees_with_the_hosts(_: Backend) {
    let nowhere = Config { backend: Backend::Cuda, device: 99, ..Config::default() };
    let error = Bus::<PixelOps>::open_with(nowhere).err().expect("there is no such GPU");
    assert!(!error.to_string().contains("the table"), "{error}");
}

fn the_transform_is_exact_for_every_pixel_value(backend: Backend) {
    let every_value: Vec<u16> = (0..=u16::MAX).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut cases = vec![
        (1.0, 0.0),
        // Ties, both clamps, and products that only a fused operation rounds right.
        (0.5, 0.0),
        (1.0, 0.5),
        (-1.0, 65535.0),
        (3.0, -70000.5),
        (1.000_000_1, 0.496),
        (257.1, -16_000_000.0),
        (f32::MAX, f32::MIN),
        (1e-45, -0.0),
    ];
    cases.extend((0..4).map(|_| (random.f32() * 4.0 - 2.0, random.f32() * 65536.0)));

    let bus = bus(backend);
    // The second size takes the handler's way for payloads that are not aligned.
    for fragment_bytes in [8192, 8190] {
        let geometry = Geometry::new(256, 256, fragment_bytes, None).unwrap();
        let datagrams = frames::datagrams_of(geometry, 0, bytemuck::cast_slice(&every_value));
        let file =
            frames::pcap(ETHERNET, datagrams.iter().map(|datagram| frames::ethernet(datagram)));
        for &(scale, offset) in &cases {
            let stage = Stage::process(Transform::new(scale, offset).unwrap());
            let config = PipelineConfig { window: Some(1), ..config(geometry) };
            let mut pipeline =
                Pipeline::new(&bus, Box::new(frames::open(&file, geometry)), stage, &config)
                    .unwrap();
            let image = pipeline.next().unwrap().unwrap();
            for (&found, &input) in image.slot.pixels().unwrap().iter().zip(&every_value) {
                let expected =
                    scale.mul_add(input.into(), offset).clamp(0.0, 65535.0).round_ties_even();
                assert_eq!(found, expected as u16, "{scale} x {input} + {offset}");
            }
        }
    }
    assert_eq!(Transform::new(f32::NAN, 0.0).or(Transform::new(1.0, f32::INFINITY)), None);
}

fn any_geometry_is_placed_right_in_either_memory(backend: Backend) {
    for (width, height, fragment_bytes, images) in [
        (256, 256, 8192, 20),
        (2048, 2048, 1424, 2),
        (640, 480, 65_468, 3),
        (333, 257, 8192, 5),
        (333, 257, 1434, 5),
        (7, 5, 6, 40),
        (3, 3, 2, 40),
        (1, 1, 8192, 40),
    ] {
        let geometry = Geometry::new(width, height, fragment_bytes, None).unwrap();
        for memory in [Memory::Pinned, Memory::Device] {
            let config = PipelineConfig { memory, window: Some(2), ..config(geometry) };
            Output::of(assembling(backend, generated(geometry, images), &config), geometry)
                .expect(0..images);
        }
    }
}

fn the_validator_finds_any_one_wrong_pixel(backend: Backend) {
    const PIXELS: usize = 333 * 257;
    let (bus, transform) = (bus(backend), Transform::new(0.75, 3.5).unwrap());
    let pool = SlotPool::new(&bus, Memory::Device, 12, 2 * PIXELS).unwrap();
    let image = |sequence: u64, wrong: &[usize]| {
        let mut pixels: Vec<_> =
            (0..PIXELS).map(|i| transform.apply(pattern::pixel(sequence, i))).collect();
        wrong.iter().for_each(|&index| pixels[index] ^= 1);
        let mut slot = pool.take(sequence).unwrap();
        slot.slice_mut(..).cast::<u16>().unwrap().slice(..PIXELS).copy_from(&pixels).unwrap();
        (sequence, slot)
    };
    let mut images = Vec::from([0, 1, 2, 1 << 40].map(|sequence| image(sequence, &[])));
    images.extend([0, 3, 4, 40_000, PIXELS - 6, PIXELS - 1].map(|index| image(9, &[index])));
    images.push(image(9, &Vec::from_iter(0..PIXELS)));
    images.push((9 + pattern::PERIOD, image(9, &[]).1));

    let mut validator = Validator::new(&bus, transform).unwrap();
    let images: Vec<_> = images.iter().map(|(sequence, slot)| (*sequence, slot)).collect();
    validator.check(&images[..4]).unwrap();
    assert_eq!(validator.finish().unwrap(), Validation { checked: 4, corrupt: 0 });
    (0..5).for_each(|_| validator.check(&images).unwrap());
    assert_eq!(validator.finish().unwrap(), Validation { checked: 4 + 5 * 12, corrupt: 5 * 8 });
}

fn few_slots() -> PipelineConfig {
    PipelineConfig { window: Some(2), slots: Some(4), ..config(small()) }
}

fn a_replay_waits_for_slots_and_works_around_a_held_one(backend: Backend) {
    let mut pipeline = assembling(backend, generated(small(), 100), &few_slots());
    let mut held: Vec<_> = pipeline.by_ref().take(4).map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(held.iter().map(|image| image.slot.index())), [0, 1, 2, 3]);
    assert!(matches!(pipeline.poll(Duration::from_millis(20)), Ok(Poll::Pending)));

    held.truncate(1);
    let rest = pipeline.map(Result::unwrap).inspect(assert_is_pattern).map(|image| image.sequence);
    assert_eq!(Vec::from_iter(rest), Vec::from_iter(4..100));
    assert_is_pattern(&held[0]);
}

fn holding_every_slot_is_an_error_and_not_a_hang(backend: Backend) {
    let bus = Bus::<PixelOps>::open_with(Config {
        timeout: Duration::from_secs(2),
        ..bus_config(backend)
    })
    .unwrap();
    let pipeline =
        Pipeline::new(&bus, Box::new(generated(small(), 100)), Stage::assemble(), &few_slots());
    assert_says(pipeline.unwrap().collect::<Result<Vec<_>, _>>(), "every spare slot is held");
}

fn an_image_whose_handler_failed_is_not_delivered(backend: Backend) {
    let mut commands = 0;
    let stage = Stage::new(move |queue, Fragments { packets, mut span, image }| {
        commands += 1;
        if commands == 4 {
            // The handler divides by this.
            span = span.cut(0, 16);
        }
        queue.submit(Assemble { packets, span, image })
    });
    let mut pipeline =
        Pipeline::new(&bus(backend), Box::new(generated(small(), 8)), stage, &config(small()))
            .unwrap();
    for sequence in 0..3 {
        assert_eq!(pipeline.next().unwrap().unwrap().sequence, sequence);
    }
    assert_says(pipeline.next().unwrap(), "Assemble panicked");
    assert!(pipeline.next().is_none());
}

fn a_lease_is_current_until_it_is_dropped(backend: Backend) {
    let pool = SlotPool::new(&bus(backend), Memory::Pinned, 2, 18).unwrap();
    let (first, second) = (pool.take(3).unwrap(), pool.take(3).unwrap());
    assert_eq!(
        (first.address(), second.address()),
        (pool.region().address + 32, pool.region().address)
    );
    assert!(pool.take(0).is_none() && pool.is_current(first.id()));

    let old = first.id();
    std::thread::spawn(|| drop(first)).join().unwrap();
    let again = pool.take_at(1).unwrap();
    assert!(!pool.is_current(old) && pool.is_current(again.id()));
}

fn sizes_past_the_limits_are_refused(backend: Backend) {
    let bus = bus(backend);
    for (window, slots, text) in [
        (Some(0), None, "at least 1"),
        (Some(8), Some(8), "the slots more than that"),
        (Some(usize::MAX), None, "slots"),
        (None, Some(1 << 21), "past the limit"),
    ] {
        let config = PipelineConfig { window, slots, ..config(small()) };
        assert_says(
            Pipeline::new(&bus, Box::new(generated(small(), 1)), Stage::assemble(), &config),
            text,
        );
    }
}
