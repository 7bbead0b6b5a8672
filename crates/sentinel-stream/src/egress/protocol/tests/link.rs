//! A link that behaves like UCX over shared memory: a receiver reads the sender's slots itself,
//! whether or not the sender still holds them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;

use sentinel_ucx::{Error, Event, Message};

use super::IMAGE_BYTES;
use crate::egress::protocol::{Link, Slot};

/// Slots whose whole content is one number.
pub struct Pool {
    contents: Vec<Cell<u64>>,
    free: RefCell<BTreeSet<usize>>,
}

pub struct FakeSlot {
    pool: Rc<Pool>,
    index: usize,
}

impl Pool {
    pub fn new(slots: usize) -> Rc<Self> {
        Rc::new(Self {
            contents: vec![Cell::new(0); slots],
            free: RefCell::new((0..slots).collect()),
        })
    }

    /// A free slot that holds `content`, in ring order where that is possible.
    pub fn take(self: &Rc<Self>, content: u64) -> Option<FakeSlot> {
        let mut free = self.free.borrow_mut();
        let index =
            free.take(&(content as usize % self.contents.len())).or_else(|| free.pop_first())?;
        self.contents[index].set(content);
        Some(FakeSlot { pool: self.clone(), index })
    }

    pub fn is_whole(&self) -> bool {
        self.free.borrow().len() == self.contents.len()
    }
}

impl FakeSlot {
    pub fn content(&self) -> &Cell<u64> {
        &self.pool.contents[self.index]
    }
}

impl Slot for FakeSlot {
    fn index(&self) -> usize {
        self.index
    }
}

impl Drop for FakeSlot {
    fn drop(&mut self) {
        assert!(self.pool.free.borrow_mut().insert(self.index), "a slot retired twice");
    }
}

/// Where a payload lies, and the flag that completes its send.
struct Rendezvous {
    sources: Vec<(Rc<Pool>, usize)>,
    done: Rc<Cell<bool>>,
}

type Queue = Rc<RefCell<VecDeque<(Message, Rendezvous)>>>;

pub struct FakeLink {
    /// While it is set, receives advance and do not complete.
    pub is_slow: Rc<Cell<bool>>,
    incoming: Queue,
    outgoing: Queue,
    offer: Option<Rendezvous>,
    sends: VecDeque<(Vec<FakeSlot>, Rc<Cell<bool>>)>,
    receives: VecDeque<(Vec<FakeSlot>, Rendezvous)>,
}

impl FakeLink {
    pub fn pair() -> [Self; 2] {
        let (there, back) = (Queue::default(), Queue::default());
        [(there.clone(), back.clone()), (back, there)].map(|(incoming, outgoing)| Self {
            is_slow: Rc::default(),
            incoming,
            outgoing,
            offer: None,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
        })
    }
}

impl Link for FakeLink {
    type Slot = FakeSlot;

    fn send(&mut self, id: u16, header: &[u8], payload: Vec<FakeSlot>) {
        let rendezvous = !payload.is_empty();
        let message = Message {
            id,
            header: header.into(),
            payload_bytes: payload.len() * IMAGE_BYTES,
            rendezvous,
        };
        let sources = payload.iter().map(|slot| (slot.pool.clone(), slot.index)).collect();
        let done = Rc::new(Cell::new(!rendezvous));
        self.sends.push_back((payload, done.clone()));
        self.outgoing.borrow_mut().push_back((message, Rendezvous { sources, done }));
    }

    fn receive(&mut self, slots: Vec<FakeSlot>) {
        let offer = self.offer.take().expect("a payload waits");
        assert_eq!(slots.len(), offer.sources.len());
        self.receives.push_back((slots, offer));
    }

    fn poll(&mut self) -> sentinel_ucx::Result<Option<Event<FakeSlot>>> {
        if let Some((message, offer)) = self.incoming.borrow_mut().pop_front() {
            self.offer = Some(offer);
            return Ok(Some(Event::Message(message)));
        }
        if self.is_slow.get() && !self.receives.is_empty() && self.sends.is_empty() {
            return Ok(None);
        }
        if !self.is_slow.get()
            && let Some((slots, Rendezvous { sources, done })) = self.receives.pop_front()
        {
            for (slot, (pool, index)) in slots.iter().zip(sources) {
                slot.content().set(pool.contents[index].get());
            }
            done.set(true);
            return Ok(Some(Event::Received(slots)));
        }
        if let Some((slots, _)) = self.sends.pop_front_if(|(_, done)| done.get()) {
            return Ok(Some(Event::Sent(slots)));
        }
        match Rc::strong_count(&self.incoming) {
            1 => Err(Error::Status { action: "the connection failed", status: "reset".into() }),
            _ => Ok(None),
        }
    }

    fn has_moved(&mut self) -> bool {
        !self.receives.is_empty()
    }

    fn sends_in_flight(&self) -> usize {
        self.sends.len()
    }

    fn peer_address(&self) -> Option<SocketAddr> {
        None
    }

    fn transports(&self) -> Vec<String> {
        Vec::new()
    }
}
