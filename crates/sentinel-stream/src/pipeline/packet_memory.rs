//! Lends an input's memory to the GPU, and gives each packet back only once the GPU has read it.
//!
//! The bus does not track memory that it did not allocate. So each round has a token, a tiny
//! buffer, for each queue, and its payload handles count as reads of that. Wherever a stage sends
//! them, the round's packets are free when its tokens are idle.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use sentinel_host::foreign::{self, Registration};
use sentinel_host::{Buffer, Memory, Queue, Table};
use sentinel_kernel::In;

use crate::Error;
use crate::input::{Input, Packet, Payload, Progress};

/// The most rounds that the GPU is given at once. Behind them packets gather into larger rounds.
const ROUNDS: usize = 8;

pub(super) struct PacketMemory {
    /// Taken only on drop.
    lent: Option<Lent>,
    live: bool,
    /// A circle of [`ROUNDS`] sets of tokens.
    tokens: Vec<Vec<Buffer<u16>>>,
    /// The set of the oldest round that the GPU has, and the packets in each round from it on.
    oldest: usize,
    rounds: VecDeque<usize>,
}

/// Fields drop in order, so memory is unregistered before the input unmaps it.
struct Lent {
    regions: Vec<(Range<usize>, Registration)>,
    input: Box<dyn Input>,
}

impl PacketMemory {
    pub fn new<T: Table>(
        bus: &Queue<T>,
        input: Box<dyn Input>,
        queues: usize,
    ) -> Result<Self, Error> {
        let tokens = |_| bus.zeroed(Memory::Pinned, queues)?.into_chunks(1);
        let tokens = (0..ROUNDS).map(tokens).collect::<Result<_, _>>()?;
        let mut lent = Lent { regions: Vec::new(), input };
        for region in lent.input.memory() {
            let start = region.addr().get();
            // SAFETY: an input keeps its memory mapped until it is dropped, which is after the
            // registration. `drop` first waits for every command that reads it.
            lent.regions.push((start..start + region.len(), unsafe { bus.register(region) }?));
        }
        Ok(Self {
            live: lent.input.is_live(),
            lent: Some(lent),
            tokens,
            oldest: 0,
            rounds: VecDeque::new(),
        })
    }

    fn input(&mut self) -> &mut dyn Input {
        &mut *self.lent.as_mut().expect("only taken on drop").input
    }

    #[inline]
    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn receive(
        &mut self,
        packets: &mut VecDeque<Packet>,
        limit: usize,
    ) -> Result<Progress, Error> {
        self.input().receive(packets, limit)
    }

    pub fn close(&mut self) -> Result<(), Error> {
        self.input().close()
    }

    pub fn kernel_drops(&mut self) -> u64 {
        self.input().kernel_drops()
    }

    pub fn wait_for_input(&mut self, timeout: Duration) {
        self.input().wait(timeout);
    }

    /// Gives back the packets that the GPU has read. Returns whether another round may start.
    pub fn release_finished(&mut self) -> bool {
        while let Some(&packets) = self.rounds.front()
            && self.tokens[self.oldest].iter().all(Buffer::is_idle)
        {
            self.input().release(packets);
            self.rounds.pop_front();
            self.oldest = (self.oldest + 1) % ROUNDS;
        }
        self.rounds.len() < ROUNDS
    }

    /// Waits for the GPU to finish a round, and returns whether it had one.
    pub fn wait_for_oldest_round(&self) -> Result<bool, Error> {
        if self.rounds.is_empty() {
            return Ok(false);
        }
        self.tokens[self.oldest].iter().try_for_each(Buffer::wait)?;
        Ok(true)
    }

    /// Makes the next `packets` received ones a round.
    pub fn start_round(&mut self, packets: usize) -> Round<'_> {
        assert!(self.rounds.len() < ROUNDS, "no room for a round");
        let tokens = &self.tokens[(self.oldest + self.rounds.len()) % ROUNDS];
        self.rounds.extend((packets > 0).then_some(packets));
        Round { tokens, regions: &self.lent.as_ref().expect("only taken on drop").regions }
    }
}

impl Drop for PacketMemory {
    fn drop(&mut self) {
        let is_free = |token: &Buffer<u16>| token.wait().is_ok() || token.is_idle();
        if !self.tokens.iter().flatten().all(is_free) {
            // A handler that never ends may still read the packets.
            std::mem::forget(self.lent.take());
        }
    }
}

/// Makes handles on the payloads of one round.
pub(super) struct Round<'a> {
    tokens: &'a [Buffer<u16>],
    regions: &'a [(Range<usize>, Registration)],
}

impl<'a> Round<'a> {
    /// A handle on `bytes` from `first` on, for a command on `queue`. They must be payloads of this
    /// round, a stride apart, and what lies between them.
    #[inline]
    pub fn packets(&self, queue: usize, first: Payload, bytes: usize) -> In<'a, u16> {
        let (region, registration) = &self.regions[first.region];
        assert!(
            region.start <= first.address
                && first.address + bytes <= region.end
                && first.address.is_multiple_of(2),
            "a payload lies in its input's memory, at an even address"
        );
        let address = registration.address() + (first.address - region.start) as u64;
        // SAFETY: the bytes are registered and aligned. The input leaves them alone until they are
        // released, which is once the token shows that every command with this handle has finished.
        unsafe { foreign::read_with_token(address, bytes / 2, &self.tokens[queue]) }
    }
}
