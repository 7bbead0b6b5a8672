//! Slots on their way between the GPU and UCX, which never have one at the same time.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Instant;

use sentinel_host::Memory;
use sentinel_ucx::{Context, Event, MemoryType, Peers, Piece, Region};

use super::protocol::{Link, Slot};
use super::wire::{ABORT_ID, CONTROL_ID, DATA_ID, MemoryKind};
use super::{After, DEFAULT_TIMEOUT, pace};
use crate::slots::{Lease, SlotPool};

pub(super) type Connection = sentinel_ucx::Connection<Idle>;

pub(super) const MESSAGE_IDS: [u16; 3] = [CONTROL_ID, DATA_ID, ABORT_ID];

pub(super) fn memory_kind(pool: &SlotPool) -> MemoryKind {
    match pool.region().memory {
        Memory::Pinned => MemoryKind::Pinned,
        Memory::Device => MemoryKind::Device,
    }
}

/// Starts UCX, and registers all of a pool's slots at once.
pub(super) fn register(pool: &SlotPool, peers: Peers) -> sentinel_ucx::Result<Region> {
    let region = pool.region();
    // On the CPU backend, "device" memory is the host's too.
    let on_gpu = region.memory == Memory::Device && region.gpu.is_some();
    let memory_type = if on_gpu { MemoryType::Cuda } else { MemoryType::Host };
    let span = region.address as usize..region.address as usize + region.bytes;
    // SAFETY: that is the pool's memory, which lasts as long as a clone of the pool does.
    #[allow(unsafe_code)]
    unsafe {
        Region::register(&Context::for_peers(peers)?, span, memory_type, pool.clone())
    }
}

/// A slot that GPU work may still be using.
pub(super) struct Busy {
    /// Taken by `settle`.
    slot: Option<Lease>,
    after: Option<Box<(After, Instant)>>,
}

impl Busy {
    pub fn new(slot: Lease, after: Option<After>) -> Self {
        Self { slot: Some(slot), after: after.map(|after| Box::new((after, Instant::now()))) }
    }

    /// Once the work is over, gives the slot and whether the work that wrote it succeeded.
    pub fn settle(&mut self) -> Option<(Idle, bool)> {
        let commands = self.slot.as_ref()?.outcome()?.is_ok();
        let other_work = self.after.as_deref().map_or(Some(true), |(after, _)| after.outcome())?;
        Some((Idle(self.slot.take()?), commands && other_work))
    }
}

impl Drop for Busy {
    /// The bus protects a slot's next user from commands, but not from other work. So this gives
    /// that work some time, and then leaks the slot.
    fn drop(&mut self) {
        if let (Some(slot), Some((after, since))) = (self.slot.take(), self.after.as_deref()) {
            let patience = DEFAULT_TIMEOUT.saturating_sub(since.elapsed());
            if pace::poll_for(patience, || after.outcome()).is_none() {
                std::mem::forget(slot);
            }
        }
    }
}

/// A slot that no GPU work is using.
pub(super) struct Idle(Lease);

impl Idle {
    pub fn into_lease(self) -> Lease {
        self.0
    }
}

// SAFETY: a lease is the sole claim on its slot, `settle` saw its commands finish, and no new one
// can name it while it is in here.
#[allow(unsafe_code)]
unsafe impl Piece for Idle {
    fn span(&self) -> Range<usize> {
        let start = self.0.address() as usize;
        start..start + self.0.len_bytes()
    }
}

impl Slot for Idle {
    fn index(&self) -> usize {
        self.0.index()
    }
}

impl Link for Connection {
    type Slot = Idle;

    fn send(&mut self, id: u16, header: &[u8], payload: Vec<Idle>) {
        self.send(id, header, payload);
    }

    fn receive(&mut self, slots: Vec<Idle>) {
        self.receive(slots);
    }

    fn poll(&mut self) -> sentinel_ucx::Result<Option<Event<Idle>>> {
        self.poll()
    }

    fn has_moved(&mut self) -> bool {
        self.has_moved()
    }

    fn sends_in_flight(&self) -> usize {
        self.sends_in_flight()
    }

    fn peer_address(&self) -> Option<SocketAddr> {
        self.peer_address()
    }

    fn transports(&self) -> Vec<String> {
        self.transports()
    }
}
