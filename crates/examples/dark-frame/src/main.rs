//! Corrects the images of a capture, or of the test pattern, and prints their mean brightness.
//!
//! Usage: `dark-frame [CAPTURE]`. It runs on the GPU if there is one, else on the CPU backend.

use sentinel_example_dark_frame::{Calibration, pipeline};
use sentinel_host::Backend;
use sentinel_stream::input::{Generated, Input, Pcap};
use sentinel_stream::wire::DEFAULT_PORT;
use sentinel_stream::{Error, Geometry};

const GEOMETRY: Geometry = Geometry::STANDARD;

/// A made-up detector: each column has its own dark level, and the lens loses light at the edges.
fn calibration(index: usize) -> Calibration {
    let (column, row) = (index % GEOMETRY.width(), index / GEOMETRY.width());
    let from_centre = (column as f32 / 128.0 - 1.0).hypot(row as f32 / 128.0 - 1.0);
    Calibration { dark: 900.0 + 25.0 * (column % 8) as f32, gain: 1.0 + 0.1 * from_centre.powi(2) }
}

fn run() -> Result<(), Error> {
    let input: Box<dyn Input> = match std::env::args_os().nth(1) {
        Some(path) => Box::new(Pcap::open(&GEOMETRY, path.as_ref(), DEFAULT_PORT)?),
        None => Box::new(Generated::new(&GEOMETRY, 1 << 20, Some(8))?),
    };
    let calibration: Vec<_> = (0..GEOMETRY.pixels()).map(calibration).collect();
    let backend = Backend::detect();
    println!("on the {backend} backend");
    for image in pipeline(backend, input, GEOMETRY, &calibration)? {
        let image = image?;
        let total: u64 = image.slot.pixels()?.iter().map(|&pixel| u64::from(pixel)).sum();
        println!("image {}: mean {:.1}", image.sequence, total as f64 / GEOMETRY.pixels() as f64);
    }
    Ok(())
}

fn main() {
    if let Err(error) = run() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
