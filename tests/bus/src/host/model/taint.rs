//! Which waits and reads must fail, since failures are sticky and spread between queues.

use anyhow::{Result, bail, ensure};
use sentinel_host::{Cause, Error, Failure, Ticket};

use super::QUEUES;

/// When something was submitted, on a clock that all queues share.
#[derive(Clone, Copy)]
pub struct Moment {
    pub queue: usize,
    time: u64,
}

/// When each queue last used a buffer, and last wrote it.
#[derive(Default)]
pub struct Uses {
    any: [u64; QUEUES],
    write: [u64; QUEUES],
}

impl Uses {
    /// What a read or a write must come after.
    pub fn conflicts(&self, writes: bool) -> impl Iterator<Item = Moment> + use<> {
        let times = if writes { self.any } else { self.write };
        (0..QUEUES).map(move |queue| Moment { queue, time: times[queue] })
    }
}

/// A queue's failures that have not been acknowledged.
#[derive(Debug)]
struct Taint {
    since: u64,
    /// The first one's cause and command, unless it came from another queue.
    first: Option<(Cause, u64)>,
    /// How many of its own commands failed.
    own: u64,
    /// Whether it waited for a queue that had failed, which counts as an unknown number more.
    caught: bool,
}

#[derive(Default)]
pub struct Taints {
    clock: u64,
    queues: [Option<Taint>; QUEUES],
}

impl Taints {
    /// The moment of the next thing that a queue is sent.
    pub fn tick(&mut self, queue: usize) -> Moment {
        self.clock += 1;
        Moment { queue, time: self.clock }
    }

    /// Whether a moment is at or after a failure on its queue.
    pub fn covers(&self, moment: Moment) -> bool {
        let taint = self.queues[moment.queue].as_ref();
        taint.is_some_and(|taint| taint.since <= moment.time)
    }

    fn taint(&mut self, moment: Moment, first: Option<(Cause, u64)>) -> &mut Taint {
        self.queues[moment.queue].get_or_insert(Taint {
            since: moment.time,
            first,
            own: 0,
            caught: false,
        })
    }

    pub fn fail(&mut self, now: Moment, cause: Cause, ticket: Ticket) {
        self.taint(now, Some((cause, ticket.number()))).own += 1;
    }

    pub fn follow(&mut self, now: Moment, earlier: Moment) {
        if earlier.queue != now.queue && self.covers(earlier) {
            self.taint(now, None).caught = true;
        }
    }

    pub fn use_buffer(&mut self, now: Moment, uses: &mut Uses, writes: bool) {
        for earlier in uses.conflicts(writes) {
            self.follow(now, earlier);
        }
        uses.any[now.queue] = now.time;
        if writes {
            uses.write[now.queue] = now.time;
        }
    }

    /// Checks that something which waited for `moments` failed exactly if it had to.
    pub fn judge<T>(
        &self,
        moments: impl IntoIterator<Item = Moment>,
        outcome: Result<T, Error>,
    ) -> Result<Option<T>> {
        match (moments.into_iter().any(|at| self.covers(at)), outcome) {
            (false, outcome) => Ok(Some(outcome?)),
            (true, Err(Error::Failed(_))) => Ok(None),
            (true, Err(error)) => Err(error.into()),
            (true, Ok(_)) => bail!("a result built on a failure passed as good"),
        }
    }

    /// Checks what a queue's acknowledgement gave.
    pub fn acknowledge(&mut self, queue: usize, found: Option<Failure>) -> Result<()> {
        let expected = self.queues[queue].take();
        let agree = match (&expected, &found) {
            (None, None) => true,
            (Some(taint), Some(failure)) => {
                let first = match taint.first {
                    Some(first) => first == (failure.cause, failure.command),
                    None => failure.cause == Cause::Dependency,
                };
                first && (failure.count == taint.own || taint.caught && failure.count > taint.own)
            }
            _ => false,
        };
        ensure!(agree, "expected {expected:?}, but found {found:?}");
        Ok(())
    }
}
