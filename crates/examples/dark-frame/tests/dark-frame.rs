//! The corrected images against the same arithmetic on the host.

use libtest_mimic::{Arguments, Failed, Trial};
use sentinel_example_dark_frame::{Calibration, pipeline, preview};
use sentinel_host::{Backend, Bus};
use sentinel_stream::input::Generated;
use sentinel_stream::pipeline::{Pipeline, PipelineConfig, bus_config};
use sentinel_stream::{Geometry, pattern};

fn main() {
    let trials = |backend: Backend| {
        let trial = |name, test: fn(Backend) -> Result<(), Failed>| {
            Trial::test(format!("{backend}::{name}"), move || test(backend))
                .with_ignored_flag(backend.describe(0).is_err())
        };
        [
            trial("each_pixel_gets_its_own_correction", corrects),
            trial("a_stage_may_narrow_its_pixels", narrows),
        ]
    };
    let trials = [Backend::Cpu, Backend::Cuda].into_iter().flat_map(trials).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn narrows(backend: Backend) -> Result<(), Failed> {
    let config =
        PipelineConfig { geometry: Geometry::new(333, 57, 1434, None)?, ..Default::default() };
    let (bus, input) =
        (Bus::open_with(bus_config(backend))?, Generated::new(&config.geometry, 1 << 20, Some(1))?);
    let image =
        Pipeline::new(&bus, Box::new(input), preview(), &config)?.next().ok_or("no image")??;
    let expected = Vec::from_iter((0..333 * 57).map(|i| (pattern::pixel(0, i) >> 8) as u8));
    assert!(*image.slot.pixels_as::<u8>()? == expected);
    Ok(())
}

fn corrects(backend: Backend) -> Result<(), Failed> {
    for geometry in [Geometry::STANDARD, Geometry::new(333, 257, 1434, None)?] {
        let of_pixel =
            |i| Calibration { dark: (i % 1009) as f32, gain: 0.5 + (i % 101) as f32 / 64.0 };
        let calibration: Vec<_> = (0..geometry.pixels()).map(of_pixel).collect();
        let input = Box::new(Generated::new(&geometry, 1 << 20, Some(5))?);
        let images =
            pipeline(backend, input, geometry, &calibration)?.collect::<Result<Vec<_>, _>>()?;
        assert_eq!(images.len(), 5);
        for image in images {
            for (i, (&found, known)) in image.slot.pixels()?.iter().zip(&calibration).enumerate() {
                let expected =
                    (f32::from(pattern::pixel(image.sequence, i)) - known.dark) * known.gain;
                assert_eq!(found, expected.round_ties_even() as u16, "pixel {i}");
            }
        }
    }
    Ok(())
}
