//! When the kernel parks, and that it always comes back.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{fs, thread};

use sentinel_host::{Backoff, Bus, Config, MAX_LANES, Nop, Residency};
use sentinel_kernel::Out;
use sentinel_suite::*;

use crate::futures::await_replies;
use crate::rig::{BRIEFLY, Result, Rig, after_steps, eventually};

cases![
    an_idle_bus_parks_and_its_threads_sleep,
    park_drains_and_launch_brings_it_back,
    a_command_at_the_moment_of_parking_runs_unaided,
    each_launch_gets_somewhere_however_soon_it_parks,
    launches_that_take_longer_than_the_limit_get_somewhere,
    no_launch_lasts_through_a_flood,
    a_handler_with_no_loop_cannot_hold_a_launch_for_a_whole_batch,
    a_warm_bus_renews_itself_and_its_submitter_never_allocates,
    an_always_resident_bus_launches_once,
    a_bus_that_backs_off_still_answers,
    blocking_launches_work,
    one_connection_works,
];

const RESIDENCIES: [Residency; 3] = [
    Residency::Bounded { idle: Duration::from_millis(2), limit: Duration::from_millis(10) },
    Residency::WARM,
    Residency::Always,
];

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it only forwards to the system's allocator.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: promised by the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: promised by the caller.
        unsafe { System.dealloc(start, layout) }
    }
}

fn ping(bus: &mut Bus<Tests>) -> Result {
    assert_eq!(bus.call(Echo(9u8))?.wait(patience())?, 9);
    Ok(())
}

/// The state and the context switches of each of the bus's threads.
fn thread_activity() -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").expect("Linux");
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let of_the_bus = |status: &String| {
        ["superv", "block"].iter().any(|job| status.contains(&format!("Name:\tsentinel-{job}")))
    };
    let statuses: String = statuses.filter(of_the_bus).collect();
    let wanted = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches");
    statuses.lines().filter(wanted).map(Into::into).collect()
}

fn an_idle_bus_parks_and_its_threads_sleep(rig: &Rig) -> Result {
    let body = || {
        let mut bus = rig.open()?;
        ping(&mut bus)?;
        eventually(|| !bus.is_running());
        let launches = bus.stats().launches;
        eventually(|| {
            let before = thread_activity();
            thread::sleep(Duration::from_millis(150));
            let asleep = before.iter().all(|line| !line.contains("running"));
            !before.is_empty() && asleep && thread_activity() == before
        });
        assert_eq!(bus.stats().launches, launches);
        ping(&mut bus)
    };
    rig.apart(&[], body).map(drop)
}

fn park_drains_and_launch_brings_it_back(rig: &Rig) -> Result {
    for residency in RESIDENCIES {
        let mut bus = rig.open_with(|config| config.residency = residency)?;
        let mut counters = Counters::new(&bus, 1)?;
        for _ in 0..5 {
            counters.chain(&mut bus, 1000)?;
            bus.park(patience())?;
            let parked = bus.stats();
            assert!(parked.pending == 0 && !bus.is_running(), "{residency:?}");
            thread::sleep(BRIEFLY);
            assert_eq!(bus.stats().launches, parked.launches);
            bus.launch()?;
            eventually(|| bus.stats().launches > parked.launches);
        }
        counters.check()?;
    }
    Ok(())
}

fn a_command_at_the_moment_of_parking_runs_unaided(rig: &Rig) -> Result {
    for (blocks, idle) in [(1, 0), (1, 30), (2, 30)] {
        let (idle, limit) = (Duration::from_micros(idle), Duration::from_millis(1));
        let mut bus = rig.open_with(|config| {
            (config.blocks, config.lanes) = (blocks, 32);
            config.residency = Residency::Bounded { idle, limit };
        })?;
        let (fence, mut buffer) = (bus.fence(0)?, bus.pinned(&[0])?);
        let rounds = rig.scale(150, 1000);
        for round in 0..rounds {
            let scope = Scope::ALL[round as usize % 4];
            on!(scope, bus.submit(Step(buffer.write(), round)))?;
            let (value, start) = (bus.signal(&fence)?, Instant::now());
            while fence.value() < value {
                assert!(start.elapsed() < patience(), "command {round} was stranded");
                thread::yield_now();
            }
            let next = Instant::now() + Duration::from_nanos(u64::from(round) * 997 % 60_000);
            while Instant::now() < next {}
        }
        assert_eq!(buffer.as_slice()?, [after_steps(0..rounds)]);
    }
    Ok(())
}

/// A block with nothing to do must not end the launch before the others have had their turn.
fn each_launch_gets_somewhere_however_soon_it_parks(rig: &Rig) -> Result {
    let (idle, limit) = (Duration::ZERO, Duration::from_secs(100));
    let bus = rig.open_with(|config| {
        (config.blocks, config.lanes) = (3, 32);
        config.residency = Residency::Bounded { idle, limit };
    })?;
    let mut queues = [bus.queue()?, bus.queue()?, bus.queue()?];
    let mut buffer = bus.pinned(&[0; 100])?;
    for salt in 0..30 {
        bus.park(patience())?;
        let launches = bus.stats().launches;
        let queue = &mut queues[salt as usize / 10];
        queue.submit(Step::<Grid>::new(buffer.write(), salt))?;
        assert_eq!(buffer.as_slice()?, [after_steps(0..=salt); 100]);
        let launches = bus.stats().launches - launches;
        assert!(launches <= 4, "one command took {launches} launches");
    }
    Ok(())
}

/// As on a GPU that is shared, or under a sanitizer: each launch is late, and replaced, at once.
fn launches_that_take_longer_than_the_limit_get_somewhere(rig: &Rig) -> Result {
    let limit = Duration::from_micros(100);
    for blocks in [1, 2] {
        let bus = rig.open_with(|config| {
            (config.blocks, config.lanes) = (blocks, MAX_LANES);
            config.residency = Residency::KeepWarm { limit };
        })?;
        let mut queues = [bus.queue()?, bus.queue()?, bus.queue()?];
        let mut buffer = bus.pinned(&[0; 2000])?;
        for salt in 0..9 {
            queues[salt as usize % 3].submit(Step::<Grid>::new(buffer.write(), salt))?;
        }
        assert_eq!(buffer.as_slice()?, [after_steps(0..9); 2000]);
    }
    Ok(())
}

/// So a display's watchdog never sees a long kernel.
fn no_launch_lasts_through_a_flood(rig: &Rig) -> Result {
    let (idle, limit) = (Duration::MAX, Duration::from_millis(2));
    let mut bus = rig.open_with(|config| config.residency = Residency::Bounded { idle, limit })?;
    let (mut counters, start) = (Counters::new(&bus, 1)?, Instant::now());
    while bus.stats().launches < 20 {
        assert!(start.elapsed() < patience(), "the kernel never parks");
        counters.chain(&mut bus, 1000)?;
    }
    counters.check()
}

/// A slower machine only needs more launches.
fn a_handler_with_no_loop_cannot_hold_a_launch_for_a_whole_batch(rig: &Rig) -> Result {
    let (idle, limit) = (Duration::MAX, Duration::from_micros(150));
    let mut bus = rig.open_with(|config| {
        (config.residency, config.lanes) = (Residency::Bounded { idle, limit }, 864);
    })?;
    let (mut latch, mut count) = (Latch::new(&bus)?, bus.pinned(&[0])?);
    latch.hold(&mut bus)?;
    for _ in 0..280 {
        bus.submit(Count(count.atomics()))?;
    }
    let before = bus.stats().launches;
    latch.open();
    assert_eq!(count.as_slice()?, [280 * 864]);
    assert!(bus.stats().launches - before > 20, "{:?}", bus.stats());
    Ok(())
}

fn a_warm_bus_renews_itself_and_its_submitter_never_allocates(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.residency = Residency::WARM)?;
    let (fence, mut buffer) = (bus.fence(0)?, bus.pinned(&[0])?);
    eventually(|| bus.stats().launches > 5);
    let (before, mut rounds) = (ALLOCATIONS.get(), 0);
    while bus.stats().launches < 25 || rounds < 100 {
        let ticket = bus.submit(Step::<Block>::new(buffer.write(), rounds))?;
        bus.wait(ticket, patience())?;
        fence.wait(bus.signal(&fence)?, patience())?;
        ping(&mut bus)?;
        let result =
            bus.request(Reflect::<Block>::new(&[7; 900], rounds, NOBODY, Out::new(900)))?;
        assert_eq!(result.wait(patience())?[899], stepped(rounds, 7));
        rounds += 1;
    }
    assert_eq!(buffer.as_slice()?, [after_steps(0..rounds)]);
    assert_eq!(ALLOCATIONS.get(), before);
    Ok(())
}

fn an_always_resident_bus_launches_once(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.residency = Residency::Always)?;
    ping(&mut bus)?;
    thread::sleep(10 * BRIEFLY);
    ping(&mut bus)?;
    assert!(bus.is_running() && bus.stats().launches == 1);
    // The bus's own frees, and new queues, make way for themselves.
    drop(bus.pinned_zeroed::<u8>(1 << 20)?);
    bus.trim();
    bus.queue()?.call(Nop)?.wait(patience())?;
    ping(&mut bus)
}

fn a_bus_that_backs_off_still_answers(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| {
        (config.backoff, config.blocks) = (Some(Backoff::default()), 2);
    })?;
    let mut buffer = bus.pinned(&[0])?;
    for salt in 0..40 {
        thread::sleep(Duration::from_micros(u64::from(salt) * 70));
        let scope = Scope::ALL[salt as usize % 4];
        on!(scope, bus.submit(Step(buffer.write(), salt)))?;
        assert_eq!(buffer.as_slice()?, [after_steps(0..=salt)]);
    }
    Ok(())
}

/// Goes through what depends on launches, at each residency.
fn exercise(rig: &Rig) -> Result {
    for residency in RESIDENCIES {
        let config = Config { residency, ..rig.config() };
        let mut model = model::Model::new(config.clone(), 2, 3000)?;
        (0..100).try_for_each(|_| model.act())?;
        model.finish()?;
        await_replies(&mut Bus::open_with(config)?)?;
    }
    Ok(())
}

fn blocking_launches_work(rig: &Rig) -> Result {
    let variables = [("CUDA_LAUNCH_BLOCKING", "1")];
    rig.apart(&variables, || exercise(rig)).map(drop)
}

fn one_connection_works(rig: &Rig) -> Result {
    let variables = [("CUDA_DEVICE_MAX_CONNECTIONS", "1")];
    rig.apart(&variables, || exercise(rig)).map(drop)
}
