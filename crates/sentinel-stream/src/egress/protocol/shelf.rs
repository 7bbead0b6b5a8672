//! A receiver's slots.

use super::Slot;

/// A receiver's free slots, each in its own place. It outlives connections.
pub(in crate::egress) struct Shelf<S> {
    places: Vec<Option<S>>,
    /// For each place, the admission ordinal of the image that this connection has put there.
    ordinals: Vec<Option<u64>>,
    /// The ordinals of the images that have come back and have yet to be confirmed.
    pub(super) returned: Vec<u64>,
    free: usize,
    /// No place before this one has a slot.
    pub(super) lowest: usize,
}

impl<S: Slot> Shelf<S> {
    pub fn new(places: usize) -> Self {
        let (ordinals, returned) = (vec![None; places], Vec::new());
        Self { places: (0..places).map(|_| None).collect(), ordinals, returned, free: 0, lowest: 0 }
    }

    /// The images of earlier connections mean nothing to a new one.
    pub(super) fn forget_images(&mut self) {
        self.ordinals.fill(None);
        self.returned.clear();
    }

    pub fn put(&mut self, slot: S) {
        let index = slot.index();
        self.places[index] = Some(slot);
        self.returned.extend(self.ordinals[index].take());
        self.lowest = self.lowest.min(index);
        self.free += 1;
    }

    /// How many slots are in use.
    pub fn held(&self) -> usize {
        self.places.len() - self.free
    }

    /// Takes `count` of the free slots: the first adjacent ones from `preferred` on, or else any.
    /// They are for the images from the ordinal `first` on.
    pub(super) fn take(&mut self, preferred: usize, count: usize, first: u64) -> Vec<S> {
        let mut run = 0;
        let last = (preferred..self.places.len()).chain(0..self.places.len()).find(|&index| {
            let before = if index == 0 { 0 } else { run };
            run = if self.places[index].is_some() { before + 1 } else { 0 };
            run == count
        });
        let start = last.map_or(0, |last| last + 1 - count);
        self.free -= count;
        if preferred == self.lowest && count == 1 {
            self.lowest = start + 1;
        }
        let free = self.places[start..].iter_mut().filter_map(Option::take);
        let slots: Vec<S> = free.take(count).collect();
        for (slot, ordinal) in slots.iter().zip(first..) {
            self.ordinals[slot.index()] = Some(ordinal);
        }
        slots
    }
}
