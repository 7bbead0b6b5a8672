use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sentinel_host::{Bus, Result};
use sentinel_stream::{PixelOps, Recorded, Shape};
use serde::Serialize;

use crate::counters::Counters;
use crate::loss::LossLog;
use crate::{Board, Subject, Tap, http};

/// How often the counters are read. That also keeps the kernel's, of 32 bits, from wrapping.
const PERIOD: Duration = Duration::from_millis(100);

/// The stream's end of the watching.
pub struct Watch {
    board: Arc<Board>,
    is_served: bool,
    loss: LossLog,
    due: Instant,
}

impl Watch {
    /// One with no server.
    pub fn new(subject: Subject) -> Self {
        let (board, due) = (Arc::new(Board::new(subject)), Instant::now());
        Self { board, is_served: false, loss: LossLog::default(), due }
    }

    /// Serves HTTP until the process ends. Returns the address in use.
    pub fn serve(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        http::serve(address, self.board()).inspect(|_| self.is_served = true)
    }

    /// What other threads may read.
    pub fn board(&self) -> Arc<Board> {
        self.board.clone()
    }

    /// A tap for images that lie in a pool of `slots`. With no server, it copies nothing.
    pub fn tap<T: Recorded>(
        &self,
        bus: &Bus<PixelOps>,
        shape: Shape,
        slots: usize,
    ) -> Result<Tap<T>> {
        if self.is_served { Tap::open(bus, shape, slots, self.board()) } else { Ok(Tap::closed()) }
    }

    /// Whether it is time to [`publish`](Self::publish).
    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due
    }

    /// Takes every number in `summary` as a counter. Returns a line about loss, if one is due.
    pub fn publish(&mut self, summary: &impl Serialize, now: Instant) -> Option<String> {
        self.due = now + PERIOD;
        let counters = Counters::of(summary);
        let line = self.loss.update(self.board.subject.causes(&counters), now);
        self.board.post(counters, now);
        line
    }
}
