//! A fence's value while its log is being overwritten, under loom.

use std::sync::Arc;

use loom::thread;
use sentinel_kernel::wire::HostWord;

use super::FenceCounter;
use crate::os::sync::model;

/// A queue with a ring of one packet, whose every command is marked and counts in `work`.
struct Queue {
    counter: FenceCounter,
    completed: HostWord,
    work: HostWord,
}

impl Queue {
    /// Submits three commands, of which two finish. The last mark overwrites the first.
    fn run(&self) {
        for position in 1..=3 {
            self.counter.mark(position);
            if position < 3 {
                self.work.store(position);
                self.completed.release(position);
            }
        }
    }
}

fn watch(watcher: fn(&Queue)) {
    model(2, move || {
        let queue = Arc::new(Queue {
            counter: FenceCounter::new(1),
            completed: HostWord::default(),
            work: HostWord::default(),
        });
        let watched = Arc::clone(&queue);
        let watcher = thread::spawn(move || watcher(&watched));
        queue.run();
        watcher.join().unwrap();
        assert_eq!(queue.counter.reached(|| queue.completed.acquire()), (2, 2));
    });
}

#[test]
fn a_value_covers_only_work_that_can_be_seen() {
    watch(|queue| {
        let (completed, value) = queue.counter.reached(|| queue.completed.acquire());
        assert!(value <= completed && value <= queue.work.load());
    });
}

#[test]
fn a_value_never_falls() {
    watch(|queue| {
        let value = || queue.counter.reached(|| queue.completed.acquire()).1;
        assert!(value() <= value());
    });
}

#[test]
fn a_wait_ends_only_when_its_work_can_be_seen() {
    watch(|queue| {
        for mark in [1, 3] {
            if queue.counter.has_reached(mark, || queue.completed.acquire()) {
                assert!(queue.work.load() >= mark);
            }
        }
    });
}
