//! How a thread leaves a handler that cannot go on.
//!
//! A GPU just forgets the handler's frames. Here they unwind before anyone hears of it, since they
//! may have lent their locals, or the command's buffers, to a scoped thread.

use core::cell::Cell;
use core::panic::Location;
use core::ptr;
use std::boxed::Box;
use std::panic::{self, AssertUnwindSafe};
use std::string::String;
use std::sync::Once;
use std::thread_local;

use super::running::RUNNING;

/// A failure's message.
pub type Message = Box<str>;

/// As much of a panic's message as the host is told.
const MESSAGE_BYTES: usize = 256;

/// Why a thread left its handler unasked.
pub enum Mishap {
    Panic(Option<&'static Location<'static>>, Message),
    OutOfStack,
}

thread_local! {
    static PANIC_LOCATION: Cell<Option<&'static Location<'static>>> = const { Cell::new(None) };
    static THEN: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
}

/// Leaves a handler for good, from a `barrier`, and goes on with `then`, which ends the thread.
pub fn unwind(barrier: &Location<'_>, then: impl FnOnce() + 'static) -> ! {
    if cfg!(panic = "abort") {
        panic!("not every lane of a handler reached the barrier at {barrier}");
    }
    THEN.set(Some(Box::new(then)));
    RUNNING.with(|running| running.doomed.set(true));
    panic::resume_unwind(Box::new(()))
}

/// Runs `body` and, if it unwinds, what [`unwind`] was given or else `recover`.
pub fn catch(body: impl FnOnce(), recover: fn(Mishap)) {
    let Err(payload) = panic::catch_unwind(AssertUnwindSafe(body)) else { return };
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    let message = text[..text.floor_char_boundary(MESSAGE_BYTES)].into();
    // Neither way on returns.
    drop(payload);
    RUNNING.with(|running| running.doomed.set(false));
    match THEN.take() {
        Some(then) => {
            drop::<Message>(message);
            then();
        }
        None => recover(Mishap::Panic(PANIC_LOCATION.take(), message)),
    }
}

/// Has panics in a coroutine note their place, which only a hook is told. They print nothing, unless
/// they end the process.
pub fn hook_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if cfg!(panic = "abort") || RUNNING.with(|running| running.yielder.get().is_null()) {
                return previous(info);
            }
            // SAFETY: only the compiler makes a `Location`, always as a static.
            PANIC_LOCATION.set(info.location().map(|at| unsafe { &*ptr::from_ref(at).cast() }));
        }));
    });
}
