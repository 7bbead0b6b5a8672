//! The ring and the status words, in every order that loom can find.
#![allow(unsafe_code)]

use std::sync::Arc;

use loom::cell::Cell;
use loom::thread;

use super::*;

/// What the host and the device share.
#[derive(Default)]
struct Memory {
    slot: Slot,
    progress: Progress,
}

impl Memory {
    /// A ring of one slot, so that each packet is of a new lap.
    fn ring(&self) -> Ring {
        // SAFETY: one slot, which each user of the ring keeps alive.
        let slots = unsafe { Link::new(core::ptr::from_ref(&self.slot) as u64) };
        Ring::new(slots, 1)
    }

    /// Writes a packet whose every word tells its position.
    fn write(&self, position: u64) {
        let control = Control::new(Kind::Thread, 1, 1);
        let words = [position as u32 + 1; PACKET_WORDS];
        self.ring().write(position, control, &words);
    }

    /// Whether a packet has arrived. Asserts that each unit which says so is whole.
    fn poll(&self, position: u64) -> bool {
        let ring = self.ring();
        ring.slot(position).units.iter().all(|unit| {
            let unit = unit.load();
            let fresh = ring.is_fresh(position, unit);
            assert!(!fresh || unit[..UNIT_WORDS] == [position as u32 + 1; UNIT_WORDS]);
            fresh
        })
    }
}

#[test]
fn a_packet_is_taken_only_when_all_of_it_is_of_this_lap() {
    loom::model(|| {
        let host = Arc::new(Memory::default());
        assert!(!host.poll(0));
        host.write(0);
        let device = Arc::clone(&host);
        let device = thread::spawn(move || device.poll(1));
        host.write(1);
        device.join().unwrap();
        assert!(host.poll(1));
    });
}

#[test]
fn a_buffer_and_a_slot_pass_to_the_device_and_back() {
    loom::model(|| {
        let host = Arc::new(Memory::default());
        let buffer = std::rc::Rc::new(Cell::new(0));
        let (device, device_buffer) = (Arc::clone(&host), buffer.clone());
        let device = thread::spawn(move || {
            if device.poll(0) {
                device_buffer.set(device_buffer.get() + 1);
                device.progress.completed.release(1);
            }
        });
        buffer.set(1);
        host.write(0);
        if host.progress.completed() == 1 {
            assert_eq!(buffer.replace(5), 2);
            host.write(1);
        }
        device.join().unwrap();
    });
}

#[test]
fn a_failure_is_seen_with_its_completion_and_not_before_its_command() {
    loom::model(|| {
        let status = Arc::new(Status::default());
        // An old failure, which has been acknowledged.
        status.progress.errors.store(1);
        status.acknowledged.store(1);
        status.progress.completed.store(5);
        let device = Arc::clone(&status);
        let device = thread::spawn(move || {
            device.failure.position.release(5);
            device.progress.errors.release(2);
            device.progress.completed.release(6);
        });
        let completed = status.progress.completed();
        assert_eq!(status.failed_before(completed), completed == 6);
        device.join().unwrap();
    });
}
