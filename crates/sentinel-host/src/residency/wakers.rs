//! The tasks that await a bus's commands.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::Waker;
use std::time::Instant;

use crate::os::lock;
use crate::state::Queues;

/// A queue, a position in it, and a number that tells its waiters apart.
type Key = (usize, u64, u64);

/// No waker is dropped or woken under the lock, since it may own another task's completion.
#[derive(Default)]
pub struct Wakers(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    wakers: BTreeMap<Key, Waker>,
    issued: u64,
    newest: Option<Instant>,
}

impl Wakers {
    /// Has `waker` woken when `queue` completes `end`, in place of the one with `number`. Gives its number.
    pub fn insert(&self, queue: usize, end: u64, number: Option<u64>, waker: Waker) -> u64 {
        let mut waiting = lock(&self.0);
        waiting.issued += 1;
        waiting.newest = Some(Instant::now());
        let number = number.unwrap_or(waiting.issued);
        let _replaced = waiting.wakers.insert((queue, end, number), waker);
        drop(waiting);
        number
    }

    pub fn remove(&self, queue: usize, end: u64, number: u64) {
        let _waker = lock(&self.0).wakers.remove(&(queue, end, number));
    }

    /// Wakes each task whose command has finished, or all on a dead bus. If others still wait, returns
    /// when the newest began to.
    pub fn wake_ready(&self, queues: &Queues, is_alive: impl Fn() -> bool) -> Option<Instant> {
        let (mut waiting, mut ready) = (lock(&self.0), Vec::new());
        if waiting.wakers.is_empty() {
            return None;
        }
        for queue in queues.iter() {
            let reached = if is_alive() { queue.completed() } else { u64::MAX };
            let finished = (queue.index, 0, 0)..=(queue.index, reached, u64::MAX);
            ready.extend(waiting.wakers.extract_if(finished, |_, _| true));
        }
        let newest = waiting.newest.filter(|_| !waiting.wakers.is_empty());
        drop(waiting);
        ready.into_iter().for_each(|(_, waker)| waker.wake());
        newest
    }
}
