//! Runs one block's threads as coroutines, a warp at a time, switching where a GPU would wait.

use core::{mem, ptr};
use std::collections::VecDeque;
use std::vec::Vec;
use std::{io, vec};

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::overflow::Watch;
use super::running::{Met, Pause, RACES, RUNNING};
use super::unwinding::{self, Mishap};

/// Address space for each thread's stack. Only the pages that it touches cost memory.
const STACK_BYTES: usize = 512 << 10;
/// A GPU does not clear shared memory for a launch, so nothing may rely on zeros here either.
const JUNK: u128 = u128::from_ne_bytes([0xa5; 16]);

/// The stacks and shared memory of one block, kept between launches.
pub struct ThreadBlock {
    stacks: Vec<DefaultStack>,
    shared: Vec<u128>,
}

impl ThreadBlock {
    pub fn new(threads: u32, shared_bytes: usize) -> io::Result<Self> {
        unwinding::hook_panics();
        let stacks = (0..threads).map(|_| DefaultStack::new(STACK_BYTES));
        Ok(Self {
            stacks: stacks.collect::<io::Result<_>>()?,
            shared: vec![0; shared_bytes.div_ceil(16)],
        })
    }

    /// Runs `kernel` on every thread. One that meets a mishap in a handler goes on with `recover`.
    pub fn run(&mut self, kernel: impl Fn() + Copy + 'static, recover: fn(Mishap)) {
        let _watch = Watch::start();
        self.shared.fill(JUNK);
        RUNNING.with(|running| {
            running.count.set(self.stacks.len() as u32);
            running.shared.set(&raw mut *self.shared);
        });
        let start = |stack| Thread::new(stack, move || unwinding::catch(kernel, recover));
        let mut scheduler = Scheduler::new(self.stacks.drain(..).map(start).collect(), recover);
        scheduler.run();
        self.stacks.extend(scheduler.threads.into_iter().map(Thread::into_stack));
    }
}

struct Thread {
    coroutine: Coroutine<(), Pause, ()>,
    stack_limit: usize,
}

impl Thread {
    fn new(stack: DefaultStack, body: impl FnOnce() + 'static) -> Self {
        let stack_limit = stack.limit().get();
        let coroutine = Coroutine::with_stack(stack, |yielder: &Yielder<(), Pause>, ()| {
            RUNNING.with(|running| running.yielder.set(yielder));
            body();
            RUNNING.with(|running| running.yielder.set(ptr::null()));
        });
        Self { coroutine, stack_limit }
    }

    fn resume(&mut self, index: usize) -> Pause {
        RUNNING.with(|running| {
            running.index.set(index as u32);
            running.stack_limit.set(self.stack_limit);
        });
        match self.coroutine.resume(()) {
            CoroutineResult::Yield(pause) => pause,
            CoroutineResult::Return(()) => Pause::Exit,
        }
    }

    fn into_stack(mut self) -> DefaultStack {
        // SAFETY: a thread exits only from the dispatcher's frames, which own and lend nothing, and
        // `overflow` gives up only on frames that lend nothing.
        unsafe { self.coroutine.force_reset() };
        self.coroutine.into_stack()
    }
}

struct Warp {
    /// A bit for each lane that has not exited.
    live: u32,
    met: Met,
}

struct Scheduler {
    threads: Vec<Thread>,
    warps: Vec<Warp>,
    /// For each barrier, a bit for each warp that waits there.
    barriers: [u32; 8],
    ready: VecDeque<usize>,
    resting: Vec<usize>,
    recover: fn(Mishap),
}

/// The numbers of the bits that are set, lowest first.
fn bits(mut set: u32) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (set != 0).then_some(set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}

impl Scheduler {
    fn new(threads: Vec<Thread>, recover: fn(Mishap)) -> Self {
        let warps = 0..threads.len() / 32;
        Self {
            threads,
            warps: warps.clone().map(|_| Warp { live: u32::MAX, met: Met::NEVER }).collect(),
            barriers: Default::default(),
            ready: warps.collect(),
            resting: Vec::new(),
            recover,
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

    /// Runs a warp until each of its lanes waits for another warp, or has ended.
    fn run_warp(&mut self, warp: usize) {
        let (mut lanes, mut waits_for) = (self.warps[warp].live, Pause::Exit);
        while lanes != 0 {
            self.enter(warp);
            let mut met = Met { count: self.warps[warp].met.count + 1, ..Met::NEVER };
            for lane in bits(mem::take(&mut lanes)) {
                match self.run_lane(warp, lane) {
                    Pause::Warp(value) => {
                        (lanes, met.values[lane]) = (lanes | 1 << lane, value);
                        met.nonzero |= u32::from(value != 0) << lane;
                    }
                    Pause::Exit => self.warps[warp].live &= !(1 << lane),
                    other => waits_for = other,
                }
            }
            met.unanimous = lanes == u32::MAX && met.values == [met.values[0]; 32];
            self.warps[warp].met = met;
        }
        match waits_for {
            Pause::Rest => self.resting.push(warp),
            Pause::Barrier { id, threads } => self.arrive(id, threads, warp),
            _ => {}
        }
    }

    fn enter(&self, warp: usize) {
        RUNNING.with(|running| *running.met.borrow_mut() = self.warps[warp].met);
    }

    /// Runs a lane until it waits or ends.
    fn run_lane(&mut self, warp: usize, lane: usize) -> Pause {
        let index = 32 * warp + lane;
        loop {
            match self.threads[index].resume(index) {
                Pause::Checkpoint => {
                    for resting in mem::take(&mut self.resting) {
                        self.run_warp(resting);
                    }
                    self.enter(warp);
                }
                Pause::Overflow => {
                    let (stack, recover) = (self.threads.remove(index).into_stack(), self.recover);
                    let thread = Thread::new(stack, move || recover(Mishap::OutOfStack));
                    self.threads.insert(index, thread);
                }
                other => return other,
            }
        }
    }

    fn arrive(&mut self, id: usize, threads: u32, warp: usize) {
        let waiting = &mut self.barriers[id];
        *waiting |= 1 << warp;
        if 32 * waiting.count_ones() == threads {
            RACES.with_borrow_mut(|races| races.pass_barrier(*waiting));
            // Lowest first, so that lane 0 reports the last step before any lane starts the next.
            self.ready.extend(bits(mem::take(waiting)));
        }
    }
}
