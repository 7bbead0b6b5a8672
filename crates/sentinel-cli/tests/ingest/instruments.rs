//! SLS detectors and GigE Vision cameras, with NumPy as the judge.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sentinel_test_judge::judge;
use sentinel_test_network::with_veth;

use crate::process::Setup;
use crate::source;

/// Debian's, which finds the bindings that its packages install.
const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const ARAVIS: &str =
    "import gi; gi.require_version('Aravis', '0.8'); from gi.repository import Aravis\n";

pub fn has_aravis() -> bool {
    Command::new(SYSTEM_PYTHON)
        .args(["-c", ARAVIS])
        .output()
        .is_ok_and(|output| output.status.success())
}

pub fn arrays_come_back_through_each_format(setup: &Setup, folder: &str) {
    for (array, sending, receiving) in [
        ("r.integers(0, 256, (3, 21, 35), 'u1')", "--format gvsp", "--format gvsp"),
        (
            "r.integers(0, 1 << 32, (3, 21, 35), 'u4')",
            "--format gvsp --extended-ids",
            "--format gvsp",
        ),
        (
            "r.random((3, 21, 35), 'f4').astype('>f4')",
            "--format gvsp --first-image 65534",
            "--format gvsp",
        ),
        (
            "r.integers(0, 4096, (3, 21, 35), 'u2')",
            "--format gvsp --pixel mono12p --fragment-bytes 100",
            "--format gvsp",
        ),
        (
            "r.integers(0, 4096, (3, 21, 35), 'u2')",
            "--pixel Mono12Packed",
            "--pixel mono12packed --width 35 --height 21",
        ),
        ("r.integers(0, 65536, (3, 400, 400), 'u2')", "--format sls --reorder 0.5", "--format sls"),
        (
            "r.integers(0, 65536, (3, 64, 1024), 'u2')",
            "--format sls --two-ports",
            "--format sls --port 4097,4096 --rows 64",
        ),
    ] {
        judge(folder, &format!("r = np.random.default_rng(1); np.save('in.npy', {array})"));
        source(
            setup,
            &format!("--input {folder}/in.npy --pcap {folder}/a.pcap --overwrite {sending}"),
        );
        let flags =
            format!("--pcap {folder}/a.pcap --output {folder}/out.npy --overwrite {receiving}");
        setup.start("pipeline", &flags).succeeds();
        judge(
            folder,
            "a, b = np.load('in.npy'), np.load('out.npy'); assert a.dtype.name == b.dtype.name and np.array_equal(a, b)",
        );
    }
}

pub fn a_jungfrau_is_corrected_and_its_holes_are_recorded(setup: &Setup, folder: &str) {
    // The maps are as NumPy gives them: one in float64, and one in Fortran order.
    judge(
        folder,
        "r = np.random.default_rng(1)
np.save('in.npy', r.integers(0, 1 << 14, (6, 64, 1024), 'u2') | r.choice(np.array([0, 1, 3], 'u2'), (6, 64, 1024)) << 14)
np.save('pedestal.npy', r.uniform(1000, 3000, (3, 64, 1024)))
np.save('gain.npy', np.asfortranarray(r.uniform(-40, 40, (3, 64, 1024)).astype('f4')))
np.save('small.npy', np.ones((64, 512), 'i2'))",
    );
    let sent = source(
        setup,
        &format!("--format sls --input {folder}/in.npy --pcap {folder}/a.pcap --loss 0.05"),
    );
    let capture = format!("--format sls --rows 64 --pcap {folder}/a.pcap");
    let maps = format!("--pedestal {folder}/pedestal.npy --gain {folder}/gain.npy");
    let summary = setup
        .start("pipeline", &format!("{capture} {maps} --incomplete keep --output {folder}/run.h5"))
        .succeeds();
    assert!(summary["delivered"] == 6 && summary["incomplete"].as_u64() > Some(0), "{summary}");
    let missing = judge(
        folder,
        "raw, data = np.load('in.npy'), h5py.File('run.h5')['entry/data']
pick = lambda name: np.choose(np.minimum(raw >> 14, 2), np.load(name).astype('f4'))
expected = ((raw & 0x3fff).astype('f4') - pick('pedestal.npy')) / pick('gain.npy')
expected[data['missing'][:]] = np.nan
assert data['data'].dtype == 'f4' and np.array_equal(data['data'][:], expected, equal_nan=True)
assert list(data['source_sequence']) == [1, 2, 3, 4, 5, 6]
print(data['missing'][:].sum() // 4096)",
    );
    assert_eq!(missing, sent["lost"].to_string());
    setup
        .start("pipeline", &format!("{capture} --gain {folder}/small.npy"))
        .fails("the maps have 512 x 64 pixels");
}

/// The manual's script points Aravis's simulated camera at the pipeline.
pub fn aravis_streams_to_the_pipeline(setup: &Setup, folder: &str) {
    let test = || {
        let flags = format!(
            "--format gvsp --udp 127.0.0.1:50000 --images 5 --timeout-ms 2000 --output {folder}/run.npy"
        );
        let mut pipeline = setup.start("pipeline", &flags);
        pipeline.expect("receiving on");
        let script = format!(
            "{ARAVIS}camera = Aravis.GvFakeCamera.new('127.0.0.1', 'GV01')\n{}",
            include_str!("../../../../docs/samples/point_camera.py")
        );
        let mut camera = Command::new(SYSTEM_PYTHON)
            .args(["-c", &script, "127.0.0.1", "127.0.0.1", "50000"])
            .spawn()
            .unwrap();
        let summary =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| pipeline.succeeds()));
        kill(Pid::from_raw(camera.id() as i32), Signal::SIGINT).unwrap();
        camera.wait().unwrap();
        assert_eq!(summary.unwrap()["written"], 5);
    };
    // Aravis looks for cameras by broadcast, which must reach no real network.
    with_veth(1500, test).unwrap();
    // It paints a diagonal ramp that moves with the frame's id.
    judge(
        folder,
        "images, ids = np.load('run.npy'), np.load('run.sequences.npy').astype(int)
y, x = np.indices((512, 512))
assert images.dtype == 'u1' and all(np.array_equal(image, (x + y + n) % 255) for image, n in zip(images, ids))",
    );
}
