//! Catches a handler that runs into the guard page of its stack.
//!
//! Nothing can unwind from there, so its frames are forgotten. That would be unsound for one that
//! lends to another thread. Such a frame catches unwinding, to wait for the borrower, so where any
//! frame does that the process ends, as a Rust program's usually does on an overflow.

use core::ffi::{c_int, c_void};
use core::{hint, mem, ptr};
use std::sync::{Once, OnceLock};
use std::vec::Vec;
use std::{process, vec};

use libc::{SIGSEGV, sigaction, siginfo_t};

use super::running::{Pause, RUNNING, pause};

/// Covers the guard page, whatever the size of a page.
const GUARD_BYTES: usize = 64 << 10;
const SIGNAL_STACK_BYTES: usize = 128 << 10;

static PREVIOUS: OnceLock<sigaction> = OnceLock::new();

unsafe extern "C" {
    fn _Unwind_Backtrace(each: extern "C" fn(*mut c_void, &mut bool) -> c_int, with: &mut bool);
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
    fn _Unwind_GetLanguageSpecificData(frame: *mut c_void) -> *const [u8; 2];
}

/// Runs a handler below a frame that marks where its own begin.
#[inline(always)]
pub fn call_handler<R>(handler: impl FnOnce() -> R) -> R {
    let (mut handler, mut result) = (Some(handler), None);
    handler_boundary(&mut || result = handler.take().map(|handler| handler()));
    result.expect("the handler has run")
}

#[inline(never)]
fn handler_boundary(handler: &mut dyn FnMut()) {
    handler();
    // A tail call would leave no frame.
    hint::black_box(handler_boundary as fn(_));
}

/// While it lives, overflows on this OS thread are caught.
pub struct Watch {
    _stack: Vec<u8>,
    previous: libc::stack_t,
}

impl Watch {
    pub fn start() -> Self {
        static INSTALL: Once = Once::new();
        let mut stack = vec![0; SIGNAL_STACK_BYTES];
        let own =
            libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: stack.len() };
        // SAFETY: zeros are valid for these structs, and `drop` ends the stack's use.
        unsafe {
            INSTALL.call_once(|| {
                let mut action: sigaction = mem::zeroed();
                libc::sigaction(SIGSEGV, ptr::null(), &mut action);
                PREVIOUS.get_or_init(|| action);
                action.sa_sigaction = on_fault as *const () as usize;
                // The handler may never return, so it must block nothing.
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
                libc::sigemptyset(&mut action.sa_mask);
                libc::sigaction(SIGSEGV, &action, ptr::null_mut());
            });
            let mut previous = mem::zeroed();
            libc::sigaltstack(&own, &mut previous);
            Self { _stack: stack, previous }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: puts back what the thread had.
        unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel gives the address with this signal.
    let address = unsafe { (*info).si_addr() }.addr();
    let overflowed = RUNNING.with(|running| {
        !running.yielder.get().is_null()
            && address.wrapping_sub(running.stack_limit.get()) < GUARD_BYTES
    });
    if overflowed {
        if can_forget_frames() {
            pause(Pause::Overflow);
        }
        const LAST_WORDS: &str = "a handler has overflowed its stack on the CPU backend\n";
        // SAFETY: the length is the text's.
        unsafe { libc::write(libc::STDERR_FILENO, LAST_WORDS.as_ptr().cast(), LAST_WORDS.len()) };
        process::abort();
    }
    let Some(previous) = PREVIOUS.get() else { return };
    // SAFETY: the flag says which type the handler has. Any other gets the fault when it recurs.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO != 0 && previous.sa_sigaction > libc::SIG_IGN {
            type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
            mem::transmute::<usize, Handler>(previous.sa_sigaction)(signal, info, context);
        } else {
            libc::sigaction(signal, previous, ptr::null_mut());
        }
    }
}

/// Whether no frame between the fault and the handler's boundary catches unwinding.
fn can_forget_frames() -> bool {
    extern "C" fn visit(frame: *mut c_void, reached: &mut bool) -> c_int {
        /// In a frame's table of landing pads: it has no base of its own, and no types to catch.
        const ONLY_CLEANS_UP: [u8; 2] = [0xff; 2];
        // SAFETY: the unwinder gave the frame, and a table starts with those two bytes.
        let (function, table) = unsafe {
            (_Unwind_GetRegionStart(frame), _Unwind_GetLanguageSpecificData(frame).as_ref())
        };
        *reached = function == handler_boundary as *const () as usize;
        let is_ours = function == on_fault as *const () as usize;
        c_int::from(*reached || !is_ours && table.is_some_and(|table| *table != ONLY_CLEANS_UP))
    }

    let mut reached = false;
    // SAFETY: only reads the stack.
    unsafe { _Unwind_Backtrace(visit, &mut reached) };
    // Without unwinding, no frame has a table.
    reached && cfg!(panic = "unwind")
}
