//! Errors and panics, as a code and a message.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use sentinel_host::Error;

use crate::{SC_ERR_CUDA_FAILURE, SC_ERR_KERNEL_DEAD, SC_ERR_RING_FULL, SC_ERR_TIMEOUT};

const MESSAGE_BYTES: usize = 1024;

thread_local! {
    /// Always ends in a zero, and never moves, so a pointer to it is good for the thread's life.
    static MESSAGE: RefCell<[u8; MESSAGE_BYTES]> = const { RefCell::new([0; MESSAGE_BYTES]) };
}

/// A result, or an `SC_ERR_` code whose message has been noted.
pub type Status<T = ()> = Result<T, c_int>;

/// This thread's latest message.
pub fn last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

/// Makes `text` this thread's latest message.
#[cold]
pub fn note(text: impl Display) {
    MESSAGE.with_borrow_mut(|message| {
        // Text that does not fit is cut short.
        let _ = write!(&mut message[..MESSAGE_BYTES - 1], "{text}\0");
    });
}

/// Notes `text`, and gives `code`.
pub fn fail(code: c_int, text: impl Display) -> c_int {
    note(text);
    code
}

/// The code of an error in setting up.
pub fn cannot_start(error: impl Display) -> c_int {
    fail(SC_ERR_CUDA_FAILURE, error)
}

/// The code of an error from a bus that has been launched.
#[cold]
pub fn code(error: Error) -> c_int {
    match error {
        Error::Full => fail(SC_ERR_RING_FULL, "the ring is full: try again, or raise the capacity"),
        Error::Timeout(_) => fail(SC_ERR_TIMEOUT, error),
        _ => fail(SC_ERR_KERNEL_DEAD, error),
    }
}

/// Runs `f`, and gives `after_panic` if it panics, since a panic must not reach C.
#[inline(always)]
pub fn guard<T>(after_panic: T, f: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(f)).unwrap_or_else(|_| {
        note("the library panicked, and has said where on standard error: call sc_shutdown");
        after_panic
    })
}

/// Runs `f` under [`guard`], and gives its result or its code.
#[inline(always)]
pub fn to_c(f: impl FnOnce() -> Status<c_int>) -> c_int {
    guard(SC_ERR_KERNEL_DEAD, || f().unwrap_or_else(|code| code))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> String {
        MESSAGE.with_borrow(|bytes| {
            let text = std::ffi::CStr::from_bytes_until_nul(bytes).unwrap();
            text.to_string_lossy().into_owned()
        })
    }

    #[test]
    fn a_panic_becomes_a_code() {
        assert_eq!(to_c(|| panic!("on purpose")), SC_ERR_KERNEL_DEAD);
        assert!(message().contains("panicked"));
    }

    #[test]
    fn a_long_message_is_cut_and_a_short_one_replaces_it() {
        note("x".repeat(5000));
        assert_eq!(message().len(), MESSAGE_BYTES - 1);
        note("short");
        assert_eq!(message(), "short");
    }
}
