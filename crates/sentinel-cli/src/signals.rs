//! Ctrl-C, and the other signals that ask for an end.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

/// The longest that a command goes without looking for Ctrl-C.
pub const POLL: Duration = Duration::from_millis(20);

/// `timeout` and `sudo` pass one signal on twice, so only a later one means that the user insists.
const INSISTS_AFTER: Duration = Duration::from_secs(1);

/// A flag that a signal sets to ask for an end, from the first call on. Once it has been set for a
/// second, Ctrl-C, Ctrl-\ and SIGTERM end the process.
pub fn stop_flag() -> &'static AtomicBool {
    static STOP: AtomicBool = AtomicBool::new(false);
    static CAUGHT: Once = Once::new();
    CAUGHT.call_once(|| catch(&STOP).expect("these signals can be caught"));
    &STOP
}

fn catch(stop: &'static AtomicBool) -> io::Result<()> {
    let may_insist = Arc::<AtomicBool>::default();
    let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM, SIGXCPU].into_iter().chain(hang_up))?;
    for signal in [SIGINT, SIGQUIT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::clone(&may_insist))?;
    }
    // Once this is caught, a file that passes `ulimit -f` gives a write error.
    flag::register(SIGXFSZ, Arc::default())?;
    thread::spawn(move || {
        for _ in signals.forever() {
            stop.store(true, Ordering::Relaxed);
            thread::sleep(INSISTS_AFTER);
            may_insist.store(true, Ordering::Relaxed);
        }
    });
    Ok(())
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
