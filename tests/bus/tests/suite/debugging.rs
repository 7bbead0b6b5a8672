//! What the CPU backend catches that a GPU hides, and what only its handlers can do, having `std`.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{hint, panic, thread};

use sentinel_host::{Backend, Bus, Cause, Config, Failure};
use sentinel_kernel::{Block, Command, Fault, Handler, In, table};
use sentinel_suite::patience;

use crate::rig::{BRIEFLY, Result, Rig, failure};

cases![
    scratch_without_a_barrier_fails_with_both_places,
    scratch_does_not_start_as_zeros,
    a_panic_keeps_its_message,
    a_lane_that_is_left_behind_unwinds_before_its_command_ends,
    a_handler_cannot_catch_its_way_past_a_missed_barrier,
    a_handler_cannot_look_through_a_handle_of_its_own,
];

type Body = fn(&Block, &[u32]);

/// The body that [`Run`] runs.
static BODY: Mutex<Body> = Mutex::new(|_, _| {});

#[derive(Command)]
struct Run<'a>(In<'a, u32>);

impl Handler for Run<'_> {
    type Scope = Block;

    fn run(self, lanes: &Block) -> std::result::Result<(), Fault> {
        let body = *BODY.lock().unwrap();
        body(lanes, self.0.view(lanes));
        Ok(())
    }
}

table!(Debugged { Run });

fn open() -> sentinel_host::Result<Bus<Debugged>> {
    Bus::open_with(Config { backend: Backend::Cpu, lanes: 64, ..Config::default() })
}

/// Runs `body` on 64 lanes, with the words 5, 6 and 7, and checks that the bus goes on.
fn run(body: Body) -> sentinel_host::Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_alone, mut bus) = (ONE_AT_A_TIME.lock(), open()?);
    let words = bus.upload(&[5, 6, 7])?;
    let mut run = |body| {
        *BODY.lock().unwrap() = body;
        bus.submit(Run(words.read()))?;
        let outcome = bus.finish(patience());
        bus.acknowledge(patience()).and(outcome)
    };
    let outcome = run(body);
    run(|lanes, _| assert_eq!(lanes.sum(1), 64)).expect("the next command runs");
    outcome
}

fn line_of(failure: &Failure) -> &'static str {
    include_str!("debugging.rs").lines().nth(failure.line as usize - 1).unwrap_or_default()
}

fn scratch_without_a_barrier_fails_with_both_places(_: &Rig) -> Result {
    fn swap_with(lanes: &Block, partner: usize, wait: bool) {
        let scratch = lanes.scratch::<u32>();
        scratch[lanes.index()].set(1);
        if wait {
            lanes.barrier();
        }
        scratch[partner].get();
    }

    run(|lanes, _| swap_with(lanes, lanes.index() ^ 1, true))?;
    run(|lanes, _| swap_with(lanes, lanes.index(), false))?;
    run(|lanes, _| lanes.scratch::<u32>()[0].set(1))?;
    run(|lanes, _| _ = lanes.scratch::<u32>()[0].fetch_add(1))?;
    let racy: [(Body, _); 3] = [
        (|lanes, _| swap_with(lanes, lanes.index().saturating_sub(1), false), ".get()"),
        (|lanes, _| swap_with(lanes, lanes.index() + 1, false), ".set(1)"),
        (|lanes, _| swap_with(lanes, lanes.index() % 32, false), ".get()"),
    ];
    for (body, second_access) in racy {
        let failure = failure(run(body));
        assert!(line_of(&failure).contains(second_access), "{failure}");
        assert!(failure.message.contains("debugging.rs:"), "{failure}");
        assert!(failure.to_string().contains("no barrier between"), "{failure}");
    }
    Ok(())
}

fn scratch_does_not_start_as_zeros(_: &Rig) -> Result {
    Ok(run(|lanes, _| assert!(lanes.scratch::<u32>().iter().all(|word| word.get() != 0)))?)
}

fn a_panic_keeps_its_message(_: &Rig) -> Result {
    let overrun = failure(run(|lanes, words| _ = hint::black_box(words[lanes.index()])));
    assert!(overrun.to_string().contains("the len is 3 but the index is 3"), "{overrun}");
    let long = failure(run(|_, _| panic!("a{}", "é".repeat(1000))));
    assert_eq!(long.message, format!("a{}", "é".repeat(127)));
    Ok(())
}

fn a_lane_that_is_left_behind_unwinds_before_its_command_ends(_: &Rig) -> Result {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let failure = failure(run(|lanes, words| {
        let local = hint::black_box([100u64; 64]);
        if lanes.index() == 0 {
            thread::scope(|scope| {
                scope.spawn(|| {
                    thread::sleep(10 * BRIEFLY);
                    SEEN.store(hint::black_box(&local)[7] + u64::from(words[2]), SeqCst);
                });
                lanes.barrier();
            });
        }
    }));
    assert_eq!((failure.cause, SEEN.load(SeqCst)), (Cause::Diverged, 107));
    Ok(())
}

fn a_handler_cannot_catch_its_way_past_a_missed_barrier(_: &Rig) -> Result {
    let failure = failure(run(|lanes, _| {
        for _ in 0..lanes.index() % 3 {
            let _ = panic::catch_unwind(panic::AssertUnwindSafe(|| lanes.barrier()));
        }
    }));
    assert_eq!(failure.cause, Cause::Diverged);
    Ok(())
}

fn a_handler_cannot_look_through_a_handle_of_its_own(_: &Rig) -> Result {
    let failure = failure(run(|lanes, _| {
        if lanes.index() == 0 {
            open().unwrap().upload(&[0]).unwrap().read().view(lanes);
        }
    }));
    assert!(failure.message.contains("did not come with the command"), "{failure}");
    Ok(())
}
