//! Drives a bus at random, and checks it against a model in which commands run one by one.
//!
//! That model holds across queues too, since a bus orders every two uses of a buffer that conflict.

mod commands;
mod host;
mod stretch;
mod taint;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use sentinel_host::{Buffer, Bus, Config, Fence, Queue, Reply, Ticket};

use crate::{Counters, Tests, patience};
use taint::{Moment, Taints, Uses};

const QUEUES: usize = 3;
const BUFFERS: usize = 6;
/// The most tickets and replies that are kept to be waited for later.
const KEPT: usize = 16;

/// Something to do, and how often compared with the others.
type Action = (&'static str, u32, fn(&mut Model) -> Result<()>);

const ACTIONS: [Action; 19] = [
    ("step", 20, Model::step),
    ("blend", 20, Model::blend),
    ("spell", 4, Model::spell),
    ("digest", 8, Model::digest),
    ("stretch", 6, Model::stretch),
    ("wave", 8, Model::wave),
    ("flood", 6, Model::flood),
    ("misbehave", 3, Model::misbehave),
    ("follow", 3, Model::follow),
    ("wait", 5, Model::wait),
    ("reply", 6, Model::take_reply),
    ("fence", 3, Model::fence),
    ("read", 6, Model::read),
    ("write", 3, Model::write),
    ("replace buffer", 4, Model::replace_buffer),
    ("replace queue", 1, Model::replace_queue),
    ("park", 1, Model::park),
    ("acknowledge", 4, Model::acknowledge),
    ("trim", 1, Model::trim),
];

/// A buffer, and what it will hold once its commands have run.
struct Shadowed {
    buffer: Buffer<u32>,
    expected: Vec<u32>,
    uses: Uses,
}

/// A queue, and what only it uses.
struct Producer {
    queue: Queue<Tests>,
    counters: Counters,
    fence: Fence,
    signals: u64,
}

impl Producer {
    fn new(bus: &Bus<Tests>) -> Result<Self> {
        let queue = bus.queue()?;
        let fence = queue.fence(queue.index())?;
        Ok(Self { counters: Counters::new(&queue, 1024)?, signals: fence.value(), queue, fence })
    }
}

/// A reply that has not been looked at.
struct Promise {
    reply: Reply<u32>,
    sent: Moment,
    /// Nothing, once a failure that it followed has been acknowledged.
    expected: Option<u32>,
}

/// A bus and its model.
pub struct Model {
    rng: Rng,
    longest_flood: u64,
    submitted: u64,
    taints: Taints,
    tickets: Vec<(Ticket, Moment)>,
    promises: Vec<Promise>,
    buffers: Vec<Shadowed>,
    producers: Vec<Producer>,
    bus: Bus<Tests>,
}

impl Model {
    /// Opens a bus. Now and then, it will be sent up to `longest_flood` tiny commands at once.
    pub fn new(config: Config, seed: u64, longest_flood: u64) -> Result<Self> {
        let bus = Bus::open_with(config)?;
        let mut rng = Rng::with_seed(seed);
        let buffers = (0..BUFFERS).map(|_| Shadowed::random(&bus, &mut rng));
        let producers = (0..QUEUES).map(|_| Producer::new(&bus));
        Ok(Self {
            buffers: buffers.collect::<Result<_>>()?,
            producers: producers.collect::<Result<_>>()?,
            rng,
            longest_flood,
            submitted: 0,
            taints: Taints::default(),
            tickets: Vec::new(),
            promises: Vec::new(),
            bus,
        })
    }

    /// The commands that have been submitted.
    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// Does one thing, and fails if the bus and the model disagree about it.
    pub fn act(&mut self) -> Result<()> {
        let mut lot = self.rng.u32(..ACTIONS.iter().map(|a| a.1).sum::<u32>());
        for (name, weight, action) in ACTIONS {
            if lot < weight {
                return action(self)
                    .with_context(|| format!("in `{name}`, after {} commands", self.submitted));
            }
            lot -= weight;
        }
        unreachable!("the lot is below the sum of the weights")
    }

    /// Checks everything that is left, and shuts the bus down.
    pub fn finish(mut self) -> Result<()> {
        self.acknowledge()?;
        while !self.promises.is_empty() {
            self.take_reply()?;
        }
        for producer in &self.producers {
            producer.counters.check()?;
        }
        for shadowed in &self.buffers {
            shadowed.compare(&shadowed.buffer.to_vec()?)?;
        }
        let stats = self.bus.stats();
        ensure!(
            (stats.processed, stats.pending) == (self.submitted, 0),
            "{} commands were submitted, but the bus has {stats:?}",
            self.submitted
        );
        Ok(self.bus.shutdown(patience())?)
    }
}

/// Adds to a list of at most [`KEPT`], in place of a random other if it is full.
fn keep<T>(list: &mut Vec<T>, item: T, rng: &mut Rng) {
    if list.len() == KEPT {
        list.swap_remove(rng.usize(..KEPT));
    }
    list.push(item);
}
