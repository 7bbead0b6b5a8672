//! Many grid commands in a row, most of which need no barrier, so that the blocks drift apart.

use anyhow::Result;

use super::commands::{any_plot, any_scope, step_each};
use super::{BUFFERS, Model, Promise, QUEUES, keep};
use crate::{Blend, Grid, Misbehave, Scope, Shadow, Step, StepPairs, Tally, digest, mirrored, on};

impl Model {
    pub(super) fn stretch(&mut self) -> Result<()> {
        let (queue, first) = (self.rng.usize(..QUEUES), self.rng.usize(..BUFFERS));
        let (second, troubled) = ((first + 1) % BUFFERS, self.rng.u8(..3) == 0);
        for _ in 0..self.rng.usize(2..40) {
            let pair = if self.rng.bool() { [first, second] } else { [second, first] };
            self.extend_stretch(queue, pair, troubled)?;
        }
        Ok(())
    }

    fn extend_stretch(&mut self, queue: usize, pair: [usize; 2], troubled: bool) -> Result<()> {
        let (rng, config, now) = (&mut self.rng, self.bus.config(), self.taints.tick(queue));
        let (queue, [to, from]) =
            (&mut self.producers[queue].queue, self.buffers.get_disjoint_mut(pair)?);
        // Another start gives the same elements to other blocks, and another end does not.
        let mut any_slice = |len: usize| {
            let start = if rng.u8(..10) == 0 { rng.usize(..=len) } else { 0 };
            start..rng.usize(start..=len.min(start + 3 * Scope::Grid.lanes(config) as usize))
        };
        let (written, read) = (any_slice(to.expected.len()), any_slice(from.expected.len()));
        let (expected, salts) = (&mut to.expected[written.clone()], &from.expected[read.clone()]);
        let (slice, source) = (to.buffer.slice_mut(written), from.buffer.slice(read));
        let (lot, salt) = (rng.u8(..20), rng.u32(..));
        if lot < 10 {
            self.taints.use_buffer(now, &mut from.uses, false);
        }
        if lot >= 2 {
            self.taints.use_buffer(now, &mut to.uses, true);
        }
        let ticket = match lot {
            0..2 => {
                let (reply, expected) = (queue.call(Tally(source.read_own()))?, digest(salts));
                let ticket = reply.ticket();
                keep(
                    &mut self.promises,
                    Promise { reply, sent: now, expected: Some(expected) },
                    rng,
                );
                ticket
            }
            2 => {
                step_each(expected, |i| mirrored(salts, i));
                queue.submit(Blend::<Grid>::new(slice.write(), source.read()))?
            }
            3..10 => {
                step_each(expected, |i| salts.get(i).copied().unwrap_or(0));
                queue.submit(Shadow(slice.write(), source.read_own()))?
            }
            10 => {
                let even = expected.len() / 2 * 2;
                step_each(&mut expected[..even], |_| salt);
                queue.submit(StepPairs(slice.slice(..even).cast()?.write(), salt))?
            }
            11 | 12 if troubled => {
                let (plot, cause) = any_plot(rng, Scope::Grid, config);
                let ticket = queue.submit(Misbehave::<Grid>::new(slice.write(), plot))?;
                self.taints.fail(now, cause, ticket);
                ticket
            }
            _ => {
                let scope = if lot == 13 { any_scope(rng) } else { Scope::Grid };
                step_each(expected, |_| salt);
                on!(scope, queue.submit(Step(slice.write(), salt)))?
            }
        };
        self.sent(ticket, now)
    }
}
