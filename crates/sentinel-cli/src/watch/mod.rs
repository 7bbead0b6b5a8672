//! Watching a stream while it goes: loss in the log, and the server behind `--http`.
//!
//! The stream's thread leaves its counters on a [`Board`], and has the GPU copy its newest image
//! through a [`Tap`]. Clients see only those, so none can hold up the stream.

mod board;
mod counters;
mod http;
mod loss;
mod metrics;
mod page;
mod picture;
mod tap;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use sentinel_host::Bus;
use sentinel_stream::{PixelOps, Recorded, Shape};
use serde::Serialize;

pub use self::board::{Board, Subject};
use self::counters::Counters;
use self::loss::LossLog;
pub use self::tap::Tap;
use crate::settings::socket_address;

const DEFAULT_PORT: u16 = 9341;
/// How often the counters are read. That also keeps the kernel's, of 32 bits, from wrapping.
const PERIOD: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(next_help_heading = "Watching", about = None, long_about = None)]
pub struct WatchArgs {
    /// Serve a status page, /metrics and /image.png, with no authentication. A port alone is on loopback
    #[arg(long, value_parser = address, value_name = "[ADDRESS:]PORT")]
    http: Option<SocketAddr>,
}

fn address(text: &str) -> Result<SocketAddr> {
    match text.strip_prefix(':').unwrap_or(text).parse::<u64>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, u16::try_from(port)?).into()),
        Err(_) => socket_address(text, DEFAULT_PORT),
    }
}

pub struct Watch {
    board: Arc<Board>,
    is_served: bool,
    /// A terminal has the live line instead.
    loss: Option<LossLog>,
    due: Instant,
}

impl Watch {
    pub fn open(args: &WatchArgs, subject: Subject) -> Result<Self> {
        let board = Arc::new(Board::new(subject));
        if let Some(address) = args.http {
            log!("serving http://{}/", http::serve(address, board.clone())?);
        }
        let loss = (subject.logs_loss && !io::stderr().is_terminal()).then(LossLog::default);
        Ok(Self { board, is_served: args.http.is_some(), loss, due: Instant::now() })
    }

    pub fn board(&self) -> Arc<Board> {
        self.board.clone()
    }

    /// A tap for images that lie in a pool of `slots`.
    pub fn tap<T: Recorded>(
        &self,
        bus: &Bus<PixelOps>,
        shape: Shape,
        slots: usize,
    ) -> Result<Tap<T>> {
        if self.is_served { Tap::open(bus, shape, slots, self.board()) } else { Ok(Tap::closed()) }
    }

    pub fn is_due(&self, now: Instant) -> bool {
        now >= self.due
    }

    /// Takes every number in `summary` as a counter.
    pub fn publish(&mut self, summary: &impl Serialize, now: Instant) {
        self.due = now + PERIOD;
        let counters = Counters::of(summary);
        if let Some(loss) = &mut self.loss
            && let Some(line) = loss.update(self.board.subject.causes(&counters), now)
        {
            log!("{line}");
        }
        self.board.post(counters, now);
    }
}
