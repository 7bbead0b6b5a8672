//! The files of a store, on both backends, as h5py with hdf5plugin and NumPy read them.

use std::fs;
use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc;

use libtest_mimic::{Arguments, Trial};
use sentinel_host::{Backend, Bus, Memory};
use sentinel_pixels::{Pixels, ShuffleBits};
use sentinel_store::{Destination, Store, StoreConfig};
use sentinel_stream::pipeline::bus_config;
use sentinel_stream::slots::{Lease, SlotPool};
use sentinel_stream::{Facts, PixelOps, PixelType, Record, Shape};
use sentinel_test_judge::{has_h5py, judge};

fn main() {
    macro_rules! tests {
        ($($test:ident),* $(,)?) => { [$((stringify!($test), $test as fn(&Bus<PixelOps>, &Path))),*] };
    }
    let tests = tests![
        the_handler_shuffles_as_the_host_does,
        every_type_and_size_reads_back,
        a_master_file_is_the_whole_run_at_any_time,
        a_pattern_gives_each_run_its_files,
        a_shorter_run_replaces_a_longer,
    ];
    let (mut trials, has_h5py) = (Vec::new(), has_h5py());
    for backend in [Backend::Cpu, Backend::Cuda] {
        for (name, test) in tests {
            let run = move || {
                test(&Bus::open_with(bus_config(backend))?, tempfile::tempdir()?.path());
                Ok(())
            };
            let can_run = has_h5py && backend.describe(0).is_ok();
            trials.push(Trial::test(format!("{backend}::{name}"), run).with_ignored_flag(!can_run));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

const SMALL: Shape = Shape { width: 8, height: 4, pixel: PixelType::U16 };

fn config(path: &Path, shape: Shape, overwrite: bool, images_per_file: u64) -> StoreConfig {
    let destination = Destination::new(path, overwrite, NonZeroU64::new(images_per_file)).unwrap();
    StoreConfig { threads: NonZeroUsize::new(3).unwrap(), ..StoreConfig::new(destination, shape) }
}

fn slot(bus: &Bus<PixelOps>, bytes: &[u8]) -> Lease {
    let mut slot = SlotPool::new(bus, Memory::Device, 1, bytes.len()).unwrap().take(0).unwrap();
    // The padding is not zero, and must not show.
    let mut padded = bytes.to_vec();
    padded.resize(bytes.len().next_multiple_of(16), 0xff);
    slot.slice_mut(..).cast::<u8>().unwrap().copy_from(&padded).unwrap();
    slot
}

/// Appends small images whose pixels are their number.
fn append(bus: &Bus<PixelOps>, store: &Store<(Record, Lease)>, run: u64, sequences: Range<u64>) {
    for sequence in sequences {
        let record =
            Record { facts: Facts { run, ..Facts::default() }, ..Record::numbered(sequence) };
        store.append((record, slot(bus, bytemuck::cast_slice(&[sequence as u16; 32]))));
    }
}

fn the_handler_shuffles_as_the_host_does(bus: &Bus<PixelOps>, _: &Path) {
    let (mut queue, mut random) = (bus.queue().unwrap(), fastrand::Rng::with_seed(17));
    for (pixel_bytes, len) in [(1, 1), (2, 512), (4, 513), (1, 2100), (2, 2100), (4, 2100)] {
        let image = Vec::from_iter((0..len).map(|_| Pixels::from_fn(|_| random.u16(..))));
        let mut expected = vec![Pixels::default(); image.len().next_multiple_of(512)];
        ShuffleBits::apply(&image, &mut expected, pixel_bytes);
        let (image, mut planes) =
            (bus.upload(&image).unwrap(), bus.pinned_zeroed(expected.len()).unwrap());
        queue
            .submit(ShuffleBits { image: image.read(), planes: planes.write(), pixel_bytes })
            .unwrap();
        assert!(planes.as_slice().unwrap() == expected, "{len} units of {pixel_bytes}-byte pixels");
    }
}

fn every_type_and_size_reads_back(bus: &Bus<PixelOps>, folder: &Path) {
    let (mut random, mut cases) = (fastrand::Rng::with_seed(17), Vec::new());
    // Under eight pixels, a short block with and without a rest, whole blocks, and several tiles.
    for (width, height) in [(1, 1), (7, 1), (33, 7), (40, 5), (128, 64), (8193, 1), (301, 173)] {
        for (pixel, dtype) in PixelType::ALL.into_iter().zip(["u1", "u2", "u4", "f4"]) {
            let (shape, name) = (Shape { width, height, pixel }, format!("{width}_{pixel}"));
            let mut bytes = vec![0; 3 * shape.bytes()];
            random.fill(&mut bytes);
            fs::write(folder.join(&name), &bytes).unwrap();
            for extension in ["h5", "npy"] {
                let config = config(&folder.join(&name).with_extension(extension), shape, false, 0);
                let store = Store::open(bus, config, |_, outcome| outcome.unwrap()).unwrap();
                for (image, n) in bytes.chunks(shape.bytes()).zip(0..) {
                    let hole = shape.pixels() as u32 / 3..shape.pixels() as u32;
                    let missing = Vec::from_iter((n == 1).then_some(hole));
                    let facts =
                        Facts { run: n / 2, arrival_ns: !n, source_time: Some(7 * n), missing };
                    let record = Record { sequence: 2 * n, source_sequence: 9 + n, facts };
                    store.append((record, slot(bus, image)));
                }
                assert_eq!(store.finish().unwrap(), 3);
            }
            cases.push(format!("('{name}', '{dtype}', {height}, {width})"));
        }
    }
    let checks = r#"
for name, dtype, height, width in CASES:
    data, pixels = h5py.File(f"{name}.h5")["entry/data"], height * width
    for images in data["data"][:], np.load(f"{name}.npy"):
        assert (images.dtype, images.shape) == (dtype, (3, height, width)), name
        assert images.tobytes() == open(name, "rb").read(), name
    assert list(data["sequence"]) == list(np.load(f"{name}.sequences.npy")) == [0, 2, 4]
    for facts in data, np.load(f"{name}.facts.npy"):
        assert list(facts["source_sequence"]) == [9, 10, 11] and list(facts["run"]) == [0, 0, 1]
        assert facts["arrival_ns"][1] == 2**64 - 2 and list(facts["source_time"]) == [0, 7, 14]
        assert list(facts["missing_pixels"]) == [0, pixels - pixels // 3, 0]
    assert list(np.flatnonzero(data["missing"][:])) == list(range(pixels + pixels // 3, 2 * pixels))
    assert np.load(f"{name}.missing.npy").tolist() == [(1, pixels // 3, pixels)]
    assert data["data"].id.get_create_plist().get_filter(0)[0] == 32008
"#;
    judge(folder, &format!("CASES = [{}]{checks}", cases.join(", ")));
}

/// Checks that `name` has the small images from `first` to before `end`.
fn assert_holds(folder: &Path, name: &str, Range { start, end }: Range<u64>) {
    let checks = r#"
data = h5py.File(name)["entry/data"]
assert list(data["sequence"]) == numbers and data["missing"].shape == (len(numbers), 4, 8)
assert data["data"][:].tolist() == [[[n] * 8] * 4 for n in numbers]
"#;
    judge(folder, &format!("name, numbers = '{name}', list(range({start}, {end})){checks}"));
}

fn a_master_file_is_the_whole_run_at_any_time(bus: &Bus<PixelOps>, folder: &Path) {
    // HDF5 would take this name for a pattern.
    let name = "100%b é.h5";
    let config =
        StoreConfig { hold: NonZeroUsize::new(100), ..config(&folder.join(name), SMALL, false, 3) };
    let (done, given_back) = mpsc::channel();
    let store =
        Store::open(bus, config, move |_, outcome| done.send(outcome.is_ok()).unwrap()).unwrap();
    assert_holds(folder, name, 0..0);
    for sequences in [0..2, 2..6, 6..389] {
        append(bus, &store, 0, sequences.clone());
        assert!(sequences.clone().all(|_| given_back.recv().unwrap()));
        assert_holds(folder, name, 0..sequences.end);
    }
    store.finish().unwrap();
    assert_holds(folder, name, 0..389);
    assert_holds(folder, "100%b é_data_000130.h5", 387..389);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 131);

    fs::remove_file(folder.join("100%b é_data_000002.h5")).unwrap();
    let absent = "assert data['missing'][3:6].all() and not data['missing'][6].any()
assert (data['data'][3:6] == 65535).all() and data['sequence'][3] == 2**64 - 1";
    judge(folder, &format!("data = h5py.File('{name}')['entry/data']\n{absent}"));
}

fn a_pattern_gives_each_run_its_files(bus: &Bus<PixelOps>, folder: &Path) {
    for images_per_file in [0, 2] {
        let config = config(&folder.join("run_{n}.h5"), SMALL, false, images_per_file);
        let store = Store::open(bus, config, |_, _| {}).unwrap();
        append(bus, &store, 4, 0..3);
        append(bus, &store, 5, 3..7);
        assert_eq!(store.finish().unwrap(), 7);
    }
    for (number, sequences) in (1..).zip([0..3, 3..7, 0..3, 3..7]) {
        assert_holds(folder, &format!("run_{number}.h5"), sequences);
    }
}

fn a_shorter_run_replaces_a_longer(bus: &Bus<PixelOps>, folder: &Path) {
    for images in [9, 3, 0] {
        let store =
            Store::open(bus, config(&folder.join("run.h5"), SMALL, true, 2), |_, _| {}).unwrap();
        append(bus, &store, 0, 0..images);
        drop(store);
        assert_holds(folder, "run.h5", 0..images);
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
}
