//! What the running coroutine knows of itself, and how it gives up the core.

use core::cell::{Cell, RefCell};
use core::panic::Location;
use core::ptr;
use std::boxed::Box;
use std::{panic, thread, thread_local};

use corosensei::Yielder;

use super::races::{Races, Toucher};
use crate::arch::numbers::Access;

/// Why a thread gives up the core.
#[derive(Clone, Copy)]
pub enum Pause {
    /// It waits for the rest of its warp, with a value for them.
    Warp(u64),
    /// It waits with the rest of its warp until every other warp has had a turn.
    Rest,
    Barrier {
        id: usize,
        threads: u32,
    },
    /// It lets the warps that rest take a turn.
    Checkpoint,
    Exit,
    /// It has run out of stack, and cannot be resumed.
    Overflow,
}

/// What a warp's lanes brought when they last met.
#[derive(Clone, Copy)]
pub struct Met {
    pub values: [u64; 32],
    /// A bit for each lane whose value was not 0.
    pub nonzero: u32,
    /// Whether all 32 came, with one value.
    pub unanimous: bool,
    /// How often they have met.
    pub count: u64,
}

impl Met {
    pub const NEVER: Self = Self { values: [0; 32], nonzero: 0, unanimous: false, count: 0 };
}

pub struct Running {
    /// Null outside a coroutine.
    pub yielder: Cell<*const Yielder<(), Pause>>,
    pub index: Cell<u32>,
    pub count: Cell<u32>,
    /// The lowest address of its stack, guard page included.
    pub stack_limit: Cell<usize>,
    pub shared: Cell<*mut [u128]>,
    pub met: RefCell<Met>,
    /// Whether it is unwinding out of a handler that must not go on.
    pub doomed: Cell<bool>,
}

thread_local! {
    pub static RUNNING: Running = const {
        Running {
            yielder: Cell::new(ptr::null()),
            index: Cell::new(0),
            count: Cell::new(0),
            stack_limit: Cell::new(0),
            shared: Cell::new(ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0)),
            met: RefCell::new(Met::NEVER),
            doomed: Cell::new(false),
        }
    };
    pub static RACES: RefCell<Races> = RefCell::default();
}

pub fn thread_index() -> u32 {
    RUNNING.with(|running| running.index.get())
}

pub fn thread_count() -> u32 {
    RUNNING.with(|running| running.count.get())
}

/// # Safety
///
/// As in the GPU half, and the caller must be one of a block's threads.
pub unsafe fn shared<T>(offset: usize) -> &'static T {
    // SAFETY: promised by the caller. The memory outlives the block's threads.
    unsafe { &*shared_pointer(offset).cast() }
}

pub fn shared_pointer(offset: usize) -> *mut u8 {
    RUNNING.with(|running| running.shared.get().cast::<u8>().wrapping_add(offset))
}

/// Switches to the scheduler.
pub fn pause(why: Pause) {
    RUNNING.with(|running| {
        if running.doomed.get() {
            // The handler has caught the unwinding, but its block has moved on.
            panic::resume_unwind(Box::new(()));
        }
        let yielder = running.yielder.replace(ptr::null());
        // SAFETY: only the dispatcher and scopes call this, in the coroutine whose yielder this is.
        unsafe { &*yielder }.suspend(why);
        running.yielder.set(yielder);
    });
}

/// Waits for the warp's live lanes, and looks at what they brought.
pub fn meet_warp<R>(value: u64, look: impl FnOnce(&Met) -> R) -> R {
    pause(Pause::Warp(value));
    RUNNING.with(|running| look(&running.met.borrow()))
}

/// Panics if `word` is in shared memory, and this access races with another lane's.
#[track_caller]
pub fn check_access(word: *const (), access: Access) {
    let place = Location::caller();
    let rival = RUNNING.with(|running| {
        let shared = running.shared.get();
        let offset = word.addr().wrapping_sub(shared.addr());
        (offset < 16 * shared.len()).then_some(())?;
        let meetings = running.met.borrow().count;
        let toucher = Toucher { thread: running.index.get(), meetings, place };
        RACES.with_borrow_mut(|races| races.note(offset, access, toucher))
    });
    if let Some(rival) = rival
        && !thread::panicking()
    {
        let (own, theirs) = if access == Access::Set { ("sets", "read") } else { ("reads", "set") };
        panic!(
            "a lane {own} a scratch word that another {theirs} at {}:{}, with no barrier between",
            rival.file(),
            rival.line()
        );
    }
}
