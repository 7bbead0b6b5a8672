//! Frees each image's slot once its arrays are gone and their streams have finished with it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, mem, thread};

use sentinel_cli::embedded::Delivery;
use sentinel_host::{Error, Monitor};
use sentinel_pyo3::export::Uses;
use sentinel_pyo3::lock;

/// The time between two looks at the streams that are still busy.
const NAP: Duration = Duration::from_micros(50);

/// The way back for one stream's images.
pub struct Returns {
    busy: Sender<(Delivery, Uses)>,
    /// The images that Python still refers to.
    held: AtomicUsize,
    /// Those that it has dropped, and that a stream still uses.
    returning: Arc<AtomicUsize>,
    bus: Monitor,
}

impl Returns {
    /// Its thread ends with the last image.
    pub fn new(bus: Monitor) -> io::Result<Arc<Self>> {
        let (busy, returned) = mpsc::channel();
        let returning = Arc::<AtomicUsize>::default();
        let count = Arc::clone(&returning);
        thread::Builder::new()
            .name("sentinel-returns".into())
            .spawn(move || free(&returned, &count))?;
        Ok(Arc::new(Self { busy, held: 0.into(), returning, bus }))
    }

    /// The images that Python holds, unless a slot is about to come back by itself.
    pub fn held(&self) -> Option<usize> {
        Some(self.held.load(Relaxed)).filter(|held| *held > 0 && self.returning.load(Relaxed) == 0)
    }

    /// Whether this is a child of the process that has the stream's threads.
    pub fn is_forked(&self) -> bool {
        matches!(self.bus.check(), Err(Error::Forked))
    }
}

fn free(returned: &Receiver<(Delivery, Uses)>, returning: &AtomicUsize) {
    while let Ok(first) = returned.recv() {
        let mut busy = vec![first];
        while !busy.is_empty() {
            thread::sleep(NAP);
            busy.extend(returned.try_iter());
            let freed = busy.extract_if(.., |(_, uses)| uses.are_over()).count();
            returning.fetch_sub(freed, Relaxed);
        }
    }
}

/// An image's slot, which the image and each array on it share.
pub struct Slot {
    /// Taken only on drop.
    delivery: Option<Delivery>,
    uses: Mutex<Uses>,
    returns: Arc<Returns>,
}

impl Slot {
    pub fn new(delivery: Delivery, returns: &Arc<Returns>) -> Arc<Self> {
        returns.held.fetch_add(1, Relaxed);
        let returns = Arc::clone(returns);
        Arc::new(Self { delivery: Some(delivery), uses: Mutex::default(), returns })
    }

    pub fn delivery(&self) -> &Delivery {
        self.delivery.as_ref().expect("only taken on drop")
    }

    pub fn is_forked(&self) -> bool {
        self.returns.is_forked()
    }

    /// Keeps the slot until this work is over too.
    pub fn add(&self, uses: Uses) {
        lock(&self.uses).append(uses);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let uses = mem::take(&mut *lock(&self.uses));
        let returned = (self.delivery.take().expect("only taken here"), uses);
        self.returns.held.fetch_sub(1, Relaxed);
        if self.is_forked() {
            mem::forget(returned);
        } else if !returned.1.is_empty() {
            self.returns.returning.fetch_add(1, Relaxed);
            self.returns.busy.send(returned).expect("the thread outlives each sender");
        }
    }
}
