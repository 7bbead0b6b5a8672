//! The handshake under loom, with a kernel that parks whenever it likes.
//!
//! A command that is left behind shows as a deadlock: its submitter waits, and calls nothing more.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use loom::sync::mpsc::{Sender, channel};
use loom::sync::{Mutex, Notify};
use loom::thread;
use sentinel_kernel::wire::{HostWord, Signals};

use super::handshake::{Handshake, Kernel, Start, Urgency};
use crate::error::Result;
use crate::os::sync::{AtomicBool, model};

struct Bus {
    handshake: Handshake,
    signals: Signals,
    /// The host's record of what it has written.
    head: HostWord,
    /// Whether the packet is still on its way, so that the next launch does not find it.
    in_flight: std::sync::atomic::AtomicBool,
    completed: HostWord,
    /// Takes the numbers of launches to the device, and 0 to end it.
    stream: Mutex<Sender<u64>>,
    /// Wakes the supervisor from its sleep.
    wakeup: Notify,
    /// Stands for its timer, which is only of use once a launch has ended.
    tick: Notify,
    progress: Notify,
    closing: AtomicBool,
}

impl Kernel for Bus {
    fn signals(&self) -> &Signals {
        &self.signals
    }

    fn enqueue(&self, number: u64, _: Start) -> Result<()> {
        self.stream.lock().unwrap().send(number).unwrap();
        Ok(())
    }

    fn has_work(&self) -> bool {
        self.completed.acquire() < self.head.acquire()
    }

    fn wake_supervisor(&self, _: Urgency) {
        self.wakeup.notify();
    }
}

impl Bus {
    /// One launch: a look at the ring, and then it parks.
    fn serve(&self, number: u64) {
        assert_eq!(self.signals.ended.load() + 1, number);
        if !self.in_flight.swap(false, Acquire) {
            self.completed.release(self.head.acquire());
        }
        self.progress.notify();
        self.signals.ended.release(number);
        self.tick.notify();
    }

    fn supervise(&self) {
        while !self.closing.load(Acquire) {
            if !self.handshake.is_parked(&self.signals) {
                self.tick.wait();
            } else if self.handshake.relaunch_if_needed(self).unwrap() {
                self.wakeup.wait();
            } else {
                thread::yield_now();
            }
        }
    }

    fn submit(&self) {
        self.head.release(self.head.load() + 1);
        if self.handshake.needs_waking(&self.signals) {
            self.handshake.wake(self).unwrap();
        }
    }
}

/// Runs `submitter` beside a supervisor and a device, then waits for its commands.
fn check(preemptions: usize, launch_blocks: bool, submitter: fn(&Bus)) {
    model(preemptions, move || {
        let (stream, launches) = channel();
        let bus = Arc::new(Bus {
            handshake: Handshake::new(launch_blocks).unwrap(),
            signals: Signals::default(),
            head: HostWord::default(),
            in_flight: false.into(),
            completed: HostWord::default(),
            stream: Mutex::new(stream),
            wakeup: Notify::new(),
            tick: Notify::new(),
            progress: Notify::new(),
            closing: AtomicBool::new(false),
        });
        bus.handshake.launcher().launch(&*bus, Start::Behind).unwrap();
        let (for_device, for_supervisor) = (Arc::clone(&bus), Arc::clone(&bus));
        let device = thread::spawn(move || {
            while let number @ 1.. = launches.recv().unwrap() {
                for_device.serve(number);
            }
        });
        let supervisor = thread::spawn(move || for_supervisor.supervise());

        submitter(&bus);
        while bus.has_work() {
            bus.progress.wait();
        }

        bus.closing.store(true, Release);
        bus.wakeup.notify();
        bus.tick.notify();
        supervisor.join().unwrap();
        bus.enqueue(0, Start::Behind).unwrap();
        device.join().unwrap();
    });
}

#[test]
fn a_command_at_the_moment_of_parking_runs_with_no_further_call() {
    check(2, false, Bus::submit);
}

#[test]
fn so_it_does_when_only_the_supervisor_may_launch() {
    check(2, true, Bus::submit);
}

#[test]
fn so_does_one_whose_packet_reaches_device_memory_after_its_record() {
    check(1, false, |bus| {
        bus.in_flight.store(true, Release);
        bus.submit();
    });
}

#[test]
fn so_does_one_that_meets_the_launch_of_the_one_before() {
    check(1, false, |bus| {
        bus.submit();
        bus.submit();
    });
}

#[test]
fn so_does_one_that_finds_the_right_to_launch_taken() {
    check(2, false, |bus| {
        let retry = |attempt: &mut dyn FnMut() -> bool| {
            while !attempt() {
                thread::yield_now();
            }
            Ok(())
        };
        let _launcher = bus.handshake.interrupt(&bus.signals, retry).unwrap();
        bus.submit();
    });
}
