//! Ctrl-C, and the other signals that ask for an end.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
use signal_hook::flag;

/// The longest that a command goes without looking for Ctrl-C.
pub const POLL: Duration = Duration::from_millis(20);

/// A flag that a signal sets to ask for an end, from the first call on. If it is already set,
/// Ctrl-C, Ctrl-\ and SIGTERM end the process. A closing terminal may send SIGHUP twice.
pub fn stop_flag() -> &'static AtomicBool {
    static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let stop = Arc::default();
        for signal in [SIGINT, SIGQUIT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&stop))
                .expect("these signals can be caught");
        }
        let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        for signal in [SIGINT, SIGQUIT, SIGTERM, SIGXCPU].into_iter().chain(hang_up) {
            flag::register(signal, Arc::clone(&stop)).expect("these signals can be caught");
        }
        // Once this is caught, a file that passes `ulimit -f` gives a write error.
        flag::register(SIGXFSZ, Arc::default()).expect("it can be caught");
        stop
    });
    &STOP
}

/// Whether the process was started with `signal` ignored, as `nohup` does.
#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
