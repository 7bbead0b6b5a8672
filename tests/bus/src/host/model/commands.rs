//! The actions that submit commands.

use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use sentinel_host::{Cause, Config, Ticket};
use sentinel_kernel::List;

use super::taint::Moment;
use super::{BUFFERS, Model, Promise, QUEUES, keep};
use crate::{
    Blend, Digest, Misbehave, Mistake, Plot, SALTS, Scope, Spell, Step, digest, mirrored, on,
    stepped,
};

/// The packets of a [`Spell`].
const SPELL_PACKETS: usize = 32;

pub(super) fn any_scope(rng: &mut Rng) -> Scope {
    Scope::ALL[rng.usize(..4)]
}

/// Up to `longest` neighbouring indices below `len`.
fn any_range(rng: &mut Rng, len: usize, longest: usize) -> Range<usize> {
    let start = rng.usize(..=len);
    start..len.min(start + rng.usize(..=longest))
}

/// A way for a command to fail, and the cause that it must be reported with.
pub(super) fn any_plot(rng: &mut Rng, scope: Scope, config: &Config) -> (Plot, Cause) {
    let lanes = scope.lanes(config);
    let lane = rng.u32(..lanes);
    let guilty = match rng.u8(..4) {
        0 => 0..lanes,
        1 => lane / 32 * 32..lane / 32 * 32 + 32,
        2 => lane..lanes,
        _ => lane..lane + 1,
    };
    let among_barriers = rng.bool();
    match rng.u8(..if scope == Scope::Thread { 3 } else { 5 }) {
        0 => (Mistake::Fail.by(guilty, among_barriers), Cause::Returned),
        1 => (Mistake::Panic.by(guilty, among_barriers), Cause::Panicked),
        2 => (Mistake::Overrun.by(guilty, among_barriers), Cause::Panicked),
        3 => (Mistake::Leave.by(lane..lane + 1, true), Cause::Diverged),
        _ => (Mistake::Loiter.by(lane..lane + 1, false), Cause::Diverged),
    }
}

pub(super) fn step_each(elements: &mut [u32], salt: impl Fn(usize) -> u32) {
    for (i, element) in elements.iter_mut().enumerate() {
        *element = stepped(*element, salt(i));
    }
}

impl Model {
    /// Picks a queue, a scope, a buffer and part of it, for a command that uses them now.
    fn begin(&mut self, writes: bool) -> (Moment, Scope, usize, Range<usize>) {
        let now = self.taints.tick(self.rng.usize(..QUEUES));
        let (scope, buffer) = (any_scope(&mut self.rng), self.rng.usize(..BUFFERS));
        let shadowed = &mut self.buffers[buffer];
        self.taints.use_buffer(now, &mut shadowed.uses, writes);
        let longest = 8 * scope.lanes(self.bus.config()) as usize;
        let range = any_range(&mut self.rng, shadowed.expected.len(), longest);
        (now, scope, buffer, range)
    }

    pub(super) fn sent(&mut self, ticket: Ticket, now: Moment) -> Result<()> {
        self.submitted += 1;
        keep(&mut self.tickets, (ticket, now), &mut self.rng);
        Ok(())
    }

    pub(super) fn step(&mut self) -> Result<()> {
        let (now, scope, to, range) = self.begin(true);
        let (queue, to) = (&mut self.producers[now.queue].queue, &mut self.buffers[to]);
        let salt = self.rng.u32(..);
        step_each(&mut to.expected[range.clone()], |_| salt);
        let to = to.buffer.slice_mut(range).write();
        let ticket = on!(scope, queue.submit(Step(to, salt)))?;
        self.sent(ticket, now)
    }

    pub(super) fn blend(&mut self) -> Result<()> {
        let (now, scope, to, range) = self.begin(true);
        let from = (to + self.rng.usize(1..BUFFERS)) % BUFFERS;
        let [to, from] = self.buffers.get_disjoint_mut([to, from])?;
        self.taints.use_buffer(now, &mut from.uses, false);
        step_each(&mut to.expected[range.clone()], |i| mirrored(&from.expected, i));
        let queue = &mut self.producers[now.queue].queue;
        let (to, from) = (to.buffer.slice_mut(range).write(), from.buffer.read());
        let ticket = on!(scope, queue.submit(Blend(to, from)))?;
        self.sent(ticket, now)
    }

    pub(super) fn spell(&mut self) -> Result<()> {
        if self.bus.config().capacity < SPELL_PACKETS {
            return Ok(());
        }
        let (now, scope, to, range) = self.begin(true);
        let (queue, to) = (&mut self.producers[now.queue].queue, &mut self.buffers[to]);
        let count = self.rng.usize(..=SALTS);
        let salts: Vec<_> = (0..count).map(|_| self.rng.u32(..)).collect();
        step_each(&mut to.expected[range.clone()], |i| salts.get(i).copied().unwrap_or(0));
        let to = to.buffer.slice_mut(range).write();
        let ticket = on!(scope, queue.submit(Spell(to, List::new(&salts))))?;
        self.sent(ticket, now)
    }

    pub(super) fn digest(&mut self) -> Result<()> {
        let (now, scope, of, range) = self.begin(false);
        let (queue, of) = (&mut self.producers[now.queue].queue, &self.buffers[of]);
        let expected = Some(digest(&of.expected[range.clone()]));
        let of = of.buffer.slice(range).read();
        let reply = on!(scope, queue.call(Digest(of)))?;
        let ticket = reply.ticket();
        let promise = Promise { reply, sent: now, expected };
        keep(&mut self.promises, promise, &mut self.rng);
        self.sent(ticket, now)
    }

    pub(super) fn misbehave(&mut self) -> Result<()> {
        let (now, scope, to, _) = self.begin(true);
        let (plot, cause) = any_plot(&mut self.rng, scope, self.bus.config());
        let (queue, to) = (&mut self.producers[now.queue].queue, &mut self.buffers[to]);
        let ticket = on!(scope, queue.submit(Misbehave(to.buffer.write(), plot)))?;
        self.taints.fail(now, cause, ticket);
        self.sent(ticket, now)
    }

    /// Mostly thread and warp commands on chunks of one buffer, some large, and at times some that fail.
    pub(super) fn wave(&mut self) -> Result<()> {
        let (rng, config) = (&mut self.rng, self.bus.config());
        let (index, to) = (rng.usize(..QUEUES), &mut self.buffers[rng.usize(..BUFFERS)]);
        let (size, count, troubled) = (rng.usize(1..40), rng.usize(1..400), rng.u8(..4) == 0);
        let salts = [rng.u32(..); SALTS];
        let mut wave = self.producers[index].queue.wave();
        let chunks = to.buffer.chunks_mut(size).zip(to.expected.chunks_mut(size));
        for (chunk, expected) in chunks.take(count) {
            let now = self.taints.tick(index);
            self.taints.use_buffer(now, &mut to.uses, true);
            let scope = match rng.u8(..16) {
                0 => any_scope(rng),
                1..4 => Scope::Warp,
                _ => Scope::Thread,
            };
            let ticket = match rng.u8(..32) {
                0 if troubled => {
                    let (plot, cause) = any_plot(rng, scope, config);
                    let ticket = on!(scope, wave.submit(Misbehave(chunk.write(), plot)))?;
                    self.taints.fail(now, cause, ticket);
                    ticket
                }
                1 if config.capacity >= SPELL_PACKETS => {
                    step_each(expected, |i| salts[i]);
                    on!(scope, wave.submit(Spell(chunk.write(), List::new(&salts))))?
                }
                salt => {
                    step_each(expected, |_| salt.into());
                    on!(scope, wave.submit(Step(chunk.write(), salt.into())))?
                }
            };
            self.submitted += 1;
            if rng.u8(..32) == 0 {
                keep(&mut self.tickets, (ticket, now), rng);
            }
        }
        Ok(())
    }

    /// Tiny commands in waves, then a thirty-second as many in a chain.
    pub(super) fn flood(&mut self) -> Result<()> {
        let producer = &mut self.producers[self.rng.usize(..QUEUES)];
        let commands = self.rng.u64(..=self.longest_flood);
        producer.counters.waves(&mut producer.queue, commands)?;
        producer.counters.chain(&mut producer.queue, commands / 32)?;
        self.submitted += commands + commands / 32;
        Ok(())
    }

    /// Has one queue wait for a command of any other.
    pub(super) fn follow(&mut self) -> Result<()> {
        if let Some(&(ticket, earlier)) = self.rng.choice(&self.tickets) {
            let now = self.taints.tick(self.rng.usize(..QUEUES));
            self.taints.follow(now, earlier);
            self.producers[now.queue].queue.after(ticket)?;
        }
        Ok(())
    }
}
