//! Runs one block's threads as coroutines, a warp at a time, switching where a GPU would wait.

use core::cell::Cell;
use core::panic::Location;
use core::ptr;
use std::boxed::Box;
use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::vec::Vec;
use std::{io, thread_local, vec};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::Table;
use crate::dispatch::{self, BlockMemory};
use crate::wire::{Launch, SERVICE_THREADS, WARP};

/// Address space for each thread's stack. Only the pages that it touches cost memory.
const STACK_BYTES: usize = 512 << 10;

/// Why a thread gives up the core.
#[derive(Clone, Copy)]
pub enum Pause {
    /// It waits for the rest of its warp, with a vote.
    Meet(Meeting, bool),
    /// It lets the lead take a turn.
    Checkpoint,
    Exit,
}

/// What a warp does once all its live lanes have met.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meeting {
    Ballot,
    /// Lets every other warp run first.
    Rest,
    Barrier {
        id: u32,
        threads: u32,
    },
}

/// What the running coroutine knows of itself.
struct Running {
    yielder: Cell<*const Yielder<u32, Pause>>,
    index: Cell<u32>,
    count: Cell<u32>,
    memory: Cell<*const BlockMemory>,
    scratch: Cell<*mut u8>,
    panic_location: Cell<Option<&'static Location<'static>>>,
}

thread_local! {
    static RUNNING: Running = const {
        Running {
            yielder: Cell::new(ptr::null()),
            index: Cell::new(0),
            count: Cell::new(0),
            memory: Cell::new(ptr::null()),
            scratch: Cell::new(ptr::null_mut()),
            panic_location: Cell::new(None),
        }
    };
}

pub fn thread_index() -> u32 {
    RUNNING.with(|running| running.index.get())
}

pub fn thread_count() -> u32 {
    RUNNING.with(|running| running.count.get())
}

pub fn block_memory() -> &'static BlockMemory {
    // SAFETY: only the dispatcher and scopes call this, inside `CpuBlock::run`, which set the
    // pointer and outlives them.
    unsafe { &*RUNNING.with(|running| running.memory.get()) }
}

pub fn scratch() -> *mut u8 {
    RUNNING.with(|running| running.scratch.get())
}

/// Switches to the scheduler, and returns its answer.
pub fn pause(why: Pause) -> u32 {
    RUNNING.with(|running| {
        let yielder = running.yielder.replace(ptr::null());
        // SAFETY: as in `block_memory`, this runs in a coroutine, whose yielder this is.
        let answer = unsafe { &*yielder }.suspend(why);
        running.yielder.set(yielder);
        answer
    })
}

/// Has panics in a coroutine note their place, which only a hook is told, and print nothing.
fn hook_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            RUNNING.with(|running| {
                if running.yielder.get().is_null() {
                    return previous(info);
                }
                // SAFETY: only the compiler makes a `Location`, always as a static.
                let place = info.location().map(|place| unsafe { &*ptr::from_ref(place).cast() });
                running.panic_location.set(place);
            });
        }));
    });
}

/// The stacks and scratch memory of one block on the CPU backend, kept between launches.
pub struct CpuBlock {
    stacks: Vec<DefaultStack>,
    scratch: Vec<u128>,
}

impl CpuBlock {
    /// Makes a block with `lanes` lanes.
    pub fn new(lanes: u32, scratch_bytes: usize) -> io::Result<Self> {
        hook_panics();
        let stacks = (0..SERVICE_THREADS + lanes).map(|_| DefaultStack::new(STACK_BYTES));
        Ok(Self {
            stacks: stacks.collect::<io::Result<_>>()?,
            scratch: vec![0; scratch_bytes.div_ceil(16)],
        })
    }

    /// Runs this block's part of a launch, on the calling thread.
    ///
    /// # Safety
    ///
    /// The launch's context must be for table `T` and this block's scratch size, and its rings
    /// must hold only commands whose buffers are live and free of conflicting uses.
    pub unsafe fn run<T: Table>(&mut self, launch: Launch) {
        let memory = Box::<BlockMemory>::new_zeroed();
        RUNNING.with(|running| {
            running.count.set(self.stacks.len() as u32);
            running.memory.set(memory.as_ptr());
            running.scratch.set(self.scratch.as_mut_ptr().cast());
        });
        let thread = move |yielder: &Yielder<u32, Pause>, _| {
            RUNNING.with(|running| running.yielder.set(yielder));
            // SAFETY: promised by the caller.
            if panic::catch_unwind(AssertUnwindSafe(|| unsafe { dispatch::run::<T>(launch) }))
                .is_err()
            {
                dispatch::panicked(RUNNING.with(|running| running.panic_location.take()));
            }
            RUNNING.with(|running| running.yielder.set(ptr::null()));
        };
        let threads = self.stacks.drain(..).map(|stack| Coroutine::with_stack(stack, thread));
        let mut scheduler = Scheduler::new(threads.collect());
        scheduler.run();
        for mut thread in scheduler.threads {
            // SAFETY: like a GPU's `exit`, this forgets a lane's frames without dropping them.
            // Nothing outside the block refers to them: handlers lend no locals to other threads
            // across a barrier, since they are `no_std` code.
            unsafe { thread.force_reset() };
            self.stacks.push(thread.into_stack());
        }
    }
}

struct Warp {
    /// A bit for each lane that has not exited.
    live: u32,
    /// What its last ballot gave.
    answer: u32,
}

#[derive(Default)]
struct Barrier {
    arrived: u32,
    waiting: Vec<usize>,
}

struct Scheduler {
    threads: Vec<Coroutine<u32, Pause, ()>>,
    warps: Vec<Warp>,
    barriers: [Barrier; 8],
    ready: VecDeque<usize>,
    resting: Vec<usize>,
}

impl Scheduler {
    fn new(threads: Vec<Coroutine<u32, Pause, ()>>) -> Self {
        let warps = 0..threads.len() / WARP as usize;
        Self {
            threads,
            warps: warps.clone().map(|_| Warp { live: u32::MAX, answer: 0 }).collect(),
            barriers: Default::default(),
            ready: warps.collect(),
            resting: Vec::new(),
        }
    }

    fn run(&mut self) {
        loop {
            while let Some(warp) = self.ready.pop_front() {
                self.run_warp(warp);
            }
            if self.resting.is_empty() {
                break;
            }
            std::thread::yield_now();
            self.ready.extend(self.resting.drain(..));
        }
        assert!(self.warps.iter().all(|warp| warp.live == 0), "a barrier was never released");
    }

    /// Runs a warp until it must wait for another, or has ended.
    fn run_warp(&mut self, warp: usize) {
        while let Some((meeting, votes)) = self.gather(warp) {
            match meeting {
                Meeting::Ballot => self.warps[warp].answer = votes,
                Meeting::Rest => return self.resting.push(warp),
                Meeting::Barrier { id, threads } => {
                    return self.arrive(id as usize, threads, warp);
                }
            }
        }
    }

    /// Runs each live lane to its next meeting. Returns that and their votes, if any still live.
    fn gather(&mut self, warp: usize) -> Option<(Meeting, u32)> {
        let Warp { live: mut left, answer } = self.warps[warp];
        let (mut met, mut votes) = (None, 0);
        while left != 0 {
            let lane = left.trailing_zeros();
            let index = warp as u32 * WARP + lane;
            RUNNING.with(|running| running.index.set(index));
            match self.threads[index as usize].resume(answer) {
                CoroutineResult::Yield(Pause::Checkpoint) => {
                    for resting in core::mem::take(&mut self.resting) {
                        self.run_warp(resting);
                    }
                    continue;
                }
                CoroutineResult::Yield(Pause::Meet(meeting, vote)) => {
                    assert_eq!(
                        *met.get_or_insert(meeting),
                        meeting,
                        "a warp's lanes must meet in one place"
                    );
                    votes |= u32::from(vote) << lane;
                }
                CoroutineResult::Yield(Pause::Exit) | CoroutineResult::Return(()) => {
                    self.warps[warp].live &= !(1 << lane)
                }
            }
            left &= left - 1;
        }
        met.map(|meeting| (meeting, votes))
    }

    fn arrive(&mut self, id: usize, threads: u32, warp: usize) {
        let barrier = &mut self.barriers[id];
        barrier.arrived += WARP;
        barrier.waiting.push(warp);
        if barrier.arrived == threads {
            // Lowest first, so that lane 0 reports the last step before any lane starts the next.
            barrier.waiting.sort_unstable();
            self.ready.extend(barrier.waiting.drain(..));
            barrier.arrived = 0;
        }
    }
}
