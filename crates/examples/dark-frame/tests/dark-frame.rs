//! The corrected images against the same arithmetic on the host.

use libtest_mimic::{Arguments, Failed, Trial};
use sentinel_example_dark_frame::{Calibration, pipeline};
use sentinel_host::Backend;
use sentinel_stream::input::Generated;
use sentinel_stream::{Geometry, pattern};

fn main() {
    let trial = |backend: Backend| {
        let name = format!("{backend}::each_pixel_gets_its_own_correction");
        Trial::test(name, move || test(backend)).with_ignored_flag(backend.describe(0).is_err())
    };
    libtest_mimic::run(&Arguments::from_args(), [Backend::Cpu, Backend::Cuda].map(trial).into())
        .exit();
}

fn test(backend: Backend) -> Result<(), Failed> {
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
