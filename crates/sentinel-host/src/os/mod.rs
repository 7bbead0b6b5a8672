//! Threads, processes and the CPU.

pub mod direct_store;
mod fork;
mod idle;
mod scheduling;
pub mod sync;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use fork::Process;
pub use idle::{nap, pause, poll, spin};
pub use scheduling::Scheduling;

/// Locks a mutex whose contents are valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
