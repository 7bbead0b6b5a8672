//! What each call costs the host: `cargo bench -p sentinel-benches`.
//!
//! It runs on the GPU if there is one, else on the CPU backend, and each name says which. Round
//! trips and throughput are in `cargo xtask bench`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput};
use sentinel_host::{Backend, Bus, Config, Memory, Nop, Residency};
use sentinel_ops::{Fill, Ops, Saxpy, Sum};

type Group<'a> = BenchmarkGroup<'a, WallTime>;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The commands that are timed at once. They fit the ring, so none waits for room.
const BURST: usize = 1024;

/// Times bursts of submits. The wait for each burst to run is left out.
fn bursts(group: &mut Group, name: &str, bus: &mut Bus<Ops>, mut burst: impl FnMut(&mut Bus<Ops>)) {
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|count| {
            let timed = |_| {
                let start = Instant::now();
                burst(bus);
                let time = start.elapsed();
                bus.finish(TIMEOUT).unwrap();
                time
            };
            (0..count).map(timed).sum()
        });
    });
}

fn submits(group: &mut Group, bus: &mut Bus<Ops>) {
    let (x, mut y) = (bus.upload(&[1.0]).unwrap(), bus.upload(&[0.0]).unwrap());
    let mut cells = bus.zeroed::<u32>(Memory::Device, BURST).unwrap();
    let fence = bus.fence(0).unwrap();
    group.throughput(Throughput::Elements(BURST as u64));
    bursts(group, "no-op", bus, |bus| {
        for _ in 0..BURST {
            bus.submit(Nop).unwrap();
        }
    });
    bursts(group, "no-op and signal", bus, |bus| {
        for _ in 0..BURST {
            bus.submit(Nop).unwrap();
            bus.signal(&fence).unwrap();
        }
    });
    bursts(group, "two buffers", bus, |bus| {
        for a in 0..BURST {
            let (a, x, y) = (a as f32, x.read(), y.write());
            bus.submit(Saxpy { a, x, y }).unwrap();
        }
    });
    bursts(group, "chunks in a wave", bus, |bus| {
        let mut wave = bus.wave();
        for (value, chunk) in (0..).zip(cells.chunks_mut(1)) {
            let to = chunk.write();
            wave.submit(Fill { to, value }).unwrap();
        }
    });
    bursts(group, "with a reply", bus, |bus| {
        for _ in 0..BURST {
            bus.call(Sum { x: x.read() }).unwrap();
        }
    });
}

/// Looks at a command that has finished.
fn queries(group: &mut Group, bus: &mut Bus<Ops>) {
    let (fence, mut buffer) = (bus.fence(1).unwrap(), bus.pinned(&[0u32]).unwrap());
    let to = buffer.write();
    let ticket = bus.submit(Fill { to, value: 1 }).unwrap();
    fence.wait(bus.signal(&fence).unwrap(), TIMEOUT).unwrap();
    group.bench_function("wait", |b| {
        b.iter(|| bus.wait(black_box(ticket), TIMEOUT).unwrap());
    });
    group.bench_function("completion", |b| {
        b.iter(|| bus.completion(black_box(ticket)).unwrap().is_done());
    });
    group.bench_function("fence value", |b| b.iter(|| fence.value()));
    group.bench_function("as_slice", |b| b.iter(|| buffer.as_slice().unwrap()[0]));
    group.bench_function("stats", |b| b.iter(|| bus.stats()));
}

/// Makes and drops a buffer, whose memory the bus's heap then has at hand.
fn buffers(group: &mut Group, bus: &mut Bus<Ops>) {
    for bytes in [256, 128 << 10] {
        group.bench_function(format!("{bytes} pinned bytes"), |b| {
            b.iter(|| bus.pinned_zeroed::<u8>(bytes).unwrap());
        });
    }
}

fn main() {
    let (backend, mut criterion) = (Backend::detect(), Criterion::default().configure_from_args());
    let mut bus = Bus::open_with(Config {
        backend,
        // No submit pays for a launch, and the CPU backend keeps up.
        residency: Residency::WARM,
        lanes: 32,
        ..Config::default()
    })
    .unwrap();
    let groups = [
        ("submit", submits as fn(&mut Group, &mut Bus<Ops>)),
        ("query", queries),
        ("buffer", buffers),
    ];
    for (name, measure) in groups {
        let mut group = criterion.benchmark_group(format!("{backend}/{name}"));
        measure(&mut group, &mut bus);
    }
    criterion.final_summary();
}
