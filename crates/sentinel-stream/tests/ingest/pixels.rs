//! Each type of pixel through each stage, against arithmetic done here.

use sentinel_host::{Backend, Bus};
use sentinel_stream::pipeline::{Incomplete, Maps, PipelineConfig, Stage};
use sentinel_stream::{Calibration, Encoding, Geometry, PixelOps, PixelType, Transform};

use crate::frames::datagrams_of;
use crate::replay::{Replay, noise};
use crate::{Test, small, tests};

pub const TESTS: &[Test] = tests![
    every_encoding_is_placed_from_any_fragments_in_any_order,
    every_encoding_is_transformed_in_its_own_type,
    every_encoding_is_corrected,
    three_planes_are_gain_stages,
    holes_hold_the_fill_value_and_are_listed,
    what_does_not_suit_the_pixels_is_refused,
];

const SIZE: (usize, usize) = (211, 97);
const PIXELS: usize = SIZE.0 * SIZE.1;
const IMAGES: u64 = 4;
const TRANSFORM: (f32, f32) = (1.25, -32.5);

fn sent(geometry: Geometry, image: u64) -> Vec<u8> {
    let mut bytes = noise(image, geometry.image_bytes());
    if geometry.encoding().pixel() == PixelType::F32 {
        // No NaNs, whose bits a GPU may change.
        bytes.iter_mut().skip(3).step_by(4).for_each(|byte| *byte &= 0xbf);
    }
    bytes
}

/// The values of an image's pixels.
fn values(geometry: Geometry, image: u64) -> Vec<f64> {
    let bytes = [sent(geometry, image), vec![0]].concat();
    let value = |index: usize| {
        let byte = |offset: usize| u32::from(bytes[index / 2 * 3 + offset]);
        let word = || u32::from_le_bytes(bytes[4 * index..][..4].try_into().unwrap());
        match (geometry.encoding(), index % 2) {
            (Encoding::Plain(PixelType::U8), _) => bytes[index].into(),
            (Encoding::Plain(PixelType::U16), _) => {
                u16::from_le_bytes([bytes[2 * index], bytes[2 * index + 1]]).into()
            }
            (Encoding::Plain(PixelType::U32), _) => word().into(),
            (Encoding::Plain(PixelType::F32), _) => f32::from_bits(word()).into(),
            (Encoding::Mono12p, 0) => (byte(0) + 256 * (byte(1) % 16)).into(),
            (Encoding::Mono12Packed, 0) => (16 * byte(0) + byte(1) % 16).into(),
            _ => (16 * byte(2) + byte(1) / 16).into(),
        }
    };
    (0..geometry.pixels()).map(value).collect()
}

/// Values as pixels of a type, clamped and rounded.
fn stored(pixel: PixelType, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
    let bits = |value: f64| match pixel {
        PixelType::F32 => (value as f32).to_bits(),
        _ => (value.round_ties_even() as u32).min(u32::MAX >> (32 - 8 * pixel.bytes())),
    };
    values
        .into_iter()
        .flat_map(|value| bits(value).to_le_bytes().into_iter().take(pixel.bytes()))
        .collect()
}

/// Fragments that are aligned, that are shifted, that split packed pixels, and that are tiny.
fn geometries() -> impl Iterator<Item = Geometry> {
    let fragments = |encoding| {
        [8192, 1464, 1001, 12].map(|bytes| Geometry::encoded(SIZE, encoding, bytes, None))
    };
    Encoding::ALL.into_iter().flat_map(fragments).flatten()
}

/// The first image comes in order, and the later ones more and more out of it.
fn stream(geometry: Geometry) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let image = |image| {
        let mut datagrams = datagrams_of(geometry, image, &sent(geometry, image));
        let len = datagrams.len();
        (0..image * image).for_each(|_| datagrams.swap(random.usize(..len), random.usize(..len)));
        datagrams
    };
    (0..IMAGES).flat_map(image).collect()
}

fn replay(
    backend: Backend,
    geometry: Geometry,
    stage: impl FnOnce(&Bus<PixelOps>) -> Stage<PixelOps>,
) -> Replay {
    let config = PipelineConfig { window: Some(1), ..PipelineConfig::default() };
    Replay::of_datagrams(backend, &stream(geometry), geometry, &config, stage)
}

fn expect(replay: &Replay, geometry: Geometry, pixel: PixelType, map: impl Fn(usize, f64) -> f64) {
    let image = |image| {
        stored(
            pixel,
            values(geometry, image).into_iter().enumerate().map(|(i, value)| map(i, value)),
        )
    };
    assert_eq!(
        replay.shape.map(|shape| shape.pixel),
        Some(pixel),
        "{geometry}: {:?}",
        replay.error
    );
    replay.expect((0..IMAGES).map(|number| (number, image(number))));
}

fn transform() -> Transform {
    Transform::new(TRANSFORM.0, TRANSFORM.1).unwrap()
}

fn transformed(value: f32) -> f64 {
    TRANSFORM.0.mul_add(value, TRANSFORM.1).into()
}

fn calibrations(planes: usize) -> Vec<Calibration> {
    let mut random = fastrand::Rng::with_seed(2);
    let calibration =
        |_| Calibration { pedestal: 3000.0 * random.f32(), gain: 0.5 + 40.0 * random.f32() };
    (0..planes * PIXELS).map(calibration).collect()
}

fn correct(bus: &Bus<PixelOps>, planes: usize) -> Stage<PixelOps> {
    Stage::correct(bus, &Maps::new(SIZE.0, SIZE.1, calibrations(planes)).unwrap(), transform())
        .unwrap()
}

fn every_encoding_is_placed_from_any_fragments_in_any_order(backend: Backend) {
    for geometry in geometries() {
        let replay = replay(backend, geometry, |_| Stage::assemble());
        expect(&replay, geometry, geometry.encoding().pixel(), |_, value| value);
    }
}

fn every_encoding_is_transformed_in_its_own_type(backend: Backend) {
    for geometry in geometries() {
        let (replay, pixel) = (
            replay(backend, geometry, |_| Stage::process(transform())),
            geometry.encoding().pixel(),
        );
        expect(&replay, geometry, pixel, |_, value| match pixel {
            PixelType::U32 => f64::from(TRANSFORM.0).mul_add(value, TRANSFORM.1.into()),
            _ => transformed(value as f32),
        });
    }
}

fn every_encoding_is_corrected(backend: Backend) {
    let maps = calibrations(1);
    for geometry in geometries() {
        expect(
            &replay(backend, geometry, |bus| correct(bus, 1)),
            geometry,
            PixelType::F32,
            |index, value| transformed((value as f32 - maps[index].pedestal) / maps[index].gain),
        );
    }
}

fn three_planes_are_gain_stages(backend: Backend) {
    let (maps, geometry) = (calibrations(3), Geometry::new(SIZE.0, SIZE.1, 8192, None).unwrap());
    expect(
        &replay(backend, geometry, |bus| correct(bus, 3)),
        geometry,
        PixelType::F32,
        |index, value| {
            let Some(plane) = [0, 1, 3].iter().position(|stage| *stage == value as u16 >> 14)
            else {
                return f64::NAN;
            };
            let Calibration { pedestal, gain } = maps[plane * PIXELS + index];
            transformed((f32::from(value as u16 & 0x3fff) - pedestal) / gain)
        },
    );
}

fn holes_hold_the_fill_value_and_are_listed(backend: Backend) {
    for (geometry, fill) in geometries().zip([None, Some(7.0), Some(0.0)].into_iter().cycle()) {
        // Two slots, so that each image but the first two lies where an older one did.
        let (fragments, pixel) = (geometry.fragments_per_image(), geometry.encoding().pixel());
        let is_lost = |image: u64, fragment: usize| {
            image >= 2 && fragment == (fragments - 1) * (image as usize - 2)
        };
        let mut datagrams = Vec::new();
        for image in 0..IMAGES {
            let all = datagrams_of(geometry, image, &sent(geometry, image)).into_iter().enumerate();
            datagrams.extend(
                all.filter(|(fragment, _)| !is_lost(image, *fragment))
                    .map(|(_, datagram)| datagram),
            );
        }
        let config = PipelineConfig {
            window: Some(1),
            incomplete: Incomplete::Keep { fill },
            ..Default::default()
        };
        let replay =
            Replay::of_datagrams(backend, &datagrams, geometry, &config, |_| Stage::assemble());

        let bits = geometry.encoding().bits();
        let lacks = |image, index: usize| {
            [index * bits, (index + 1) * bits - 1]
                .iter()
                .any(|bit| is_lost(image, bit / 8 / geometry.fragment_bytes()))
        };
        let fill = fill.unwrap_or(if pixel == PixelType::F32 { f64::NAN } else { f64::MAX });
        replay.expect((0..IMAGES).map(|image| {
            let values = values(geometry, image).into_iter().enumerate();
            (
                image,
                stored(
                    pixel,
                    values.map(|(index, value)| if lacks(image, index) { fill } else { value }),
                ),
            )
        }));
        for image in &replay.images {
            let listed = image.facts.missing.iter().cloned().flatten().map(|index| index as usize);
            assert!(
                listed.eq((0..PIXELS).filter(|&index| lacks(image.sequence, index))),
                "{geometry}"
            );
        }
        assert_eq!((replay.stats.incomplete, replay.stats.lost.total()), (2, 0));
    }
}

fn what_does_not_suit_the_pixels_is_refused(backend: Backend) {
    let bytes = Geometry::encoded(SIZE, Encoding::Plain(PixelType::U8), 1464, None).unwrap();
    replay(backend, small(), |bus| correct(bus, 1)).expect_error("the maps have 211 x 97 pixels");
    replay(backend, bytes, |bus| correct(bus, 3)).expect_error("gain stages in pixels of u16");
    replay(backend, bytes, |_| Stage::new(|queue, _| Ok(queue.last())))
        .expect_error("the stage takes pixels of u16");
    for fill in [256.0, -1.0, 0.5, f64::NAN] {
        let config = PipelineConfig {
            incomplete: Incomplete::Keep { fill: Some(fill) },
            ..Default::default()
        };
        Replay::of_datagrams(backend, &[], bytes, &config, |_| Stage::assemble())
            .expect_error("cannot hold the fill value");
    }
}
