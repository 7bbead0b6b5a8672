//! The actions that wait, look at results, or change what the bus has.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use sentinel_host::{Bus, Error, Memory};

use super::{BUFFERS, Model, Producer, QUEUES, Shadowed};
use crate::{Tests, patience};

fn random_elements(rng: &mut Rng, len: usize) -> Vec<u32> {
    (0..len).map(|_| rng.u32(..)).collect()
}

impl Shadowed {
    /// A buffer in either memory. A few are too large for the heap's slabs.
    pub(super) fn random(bus: &Bus<Tests>, rng: &mut Rng) -> Result<Self> {
        let longest = [40, 2000, 2000, 2000, 40_000][rng.usize(..5)];
        let len = rng.usize(..=longest);
        let mut buffer = bus.zeroed([Memory::Pinned, Memory::Device][rng.usize(..2)], len)?;
        let mut expected = vec![0; len];
        if rng.bool() {
            expected = random_elements(rng, len);
            buffer.copy_from(&expected)?;
        }
        Ok(Self { buffer, expected, uses: Default::default() })
    }

    pub(super) fn compare(&self, found: &[u32]) -> Result<()> {
        match (0..self.expected.len()).find(|&i| found[i] != self.expected[i]) {
            Some(i) => bail!("element {i} of {:?} differs from the model", self.buffer),
            None => Ok(()),
        }
    }
}

impl Model {
    pub(super) fn wait(&mut self) -> Result<()> {
        if let Some(&(ticket, sent)) = self.rng.choice(&self.tickets) {
            let outcome = self.bus.wait(ticket, patience());
            self.taints.judge([sent], outcome)?;
        }
        Ok(())
    }

    pub(super) fn take_reply(&mut self) -> Result<()> {
        let Some(index) = self.rng.choice(0..self.promises.len()) else {
            return Ok(());
        };
        let promise = self.promises.swap_remove(index);
        match (promise.expected, promise.reply.wait(patience())) {
            (None, Err(Error::Spoiled)) => {}
            (None, found) => bail!("a spoiled reply gave {found:?}"),
            (Some(expected), outcome) => {
                let found = self.taints.judge([promise.sent], outcome)?;
                ensure!(found.is_none_or(|found| found == expected), "wrong reply");
            }
        }
        Ok(())
    }

    pub(super) fn fence(&mut self) -> Result<()> {
        let producer = &mut self.producers[self.rng.usize(..QUEUES)];
        producer.signals += 1;
        ensure!(producer.queue.signal(&producer.fence)? == producer.signals);
        if self.rng.bool() {
            producer.fence.wait(producer.signals, patience())?;
            ensure!(producer.fence.value() == producer.signals);
            ensure!(producer.queue.pending() == 0);
        }
        Ok(())
    }

    pub(super) fn read(&mut self) -> Result<()> {
        let shadowed = &self.buffers[self.rng.usize(..BUFFERS)];
        let outcome = shadowed.buffer.to_vec();
        let found = self.taints.judge(shadowed.uses.conflicts(false), outcome)?;
        found.map_or(Ok(()), |found| shadowed.compare(&found))
    }

    pub(super) fn write(&mut self) -> Result<()> {
        let shadowed = &mut self.buffers[self.rng.usize(..BUFFERS)];
        let half = shadowed.expected.len() / 2;
        let elements = random_elements(&mut self.rng, half);
        let outcome = shadowed.buffer.slice_mut(..half).copy_from(&elements);
        if let Some(()) = self.taints.judge(shadowed.uses.conflicts(true), outcome)? {
            shadowed.expected[..half].copy_from_slice(&elements);
        }
        Ok(())
    }

    /// Drops a buffer that commands may be using, and makes one that could get its memory.
    pub(super) fn replace_buffer(&mut self) -> Result<()> {
        self.buffers.swap_remove(self.rng.usize(..BUFFERS));
        let fresh = Shadowed::random(&self.bus, &mut self.rng)?;
        self.buffers.push(fresh);
        Ok(())
    }

    pub(super) fn replace_queue(&mut self) -> Result<()> {
        self.acknowledge()?;
        let index = self.rng.usize(..QUEUES);
        self.producers.remove(index).counters.check()?;
        self.producers.insert(index, Producer::new(&self.bus)?);
        Ok(())
    }

    pub(super) fn park(&mut self) -> Result<()> {
        Ok(self.bus.park(patience())?)
    }

    pub(super) fn trim(&mut self) -> Result<()> {
        self.bus.trim();
        Ok(())
    }

    /// Acknowledges every queue's failures.
    pub(super) fn acknowledge(&mut self) -> Result<()> {
        for promise in &mut self.promises {
            promise.expected.take_if(|_| self.taints.covers(promise.sent));
        }
        for (index, producer) in self.producers.iter_mut().enumerate() {
            let failure = producer.queue.acknowledge(patience())?;
            self.taints.acknowledge(index, failure)?;
        }
        Ok(())
    }
}
