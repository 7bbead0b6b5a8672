//! The producer, as `sentinel send` and `sentinel pipeline --stage egress` use it.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use sentinel_stream::egress::{
    self, DEFAULT_TIMEOUT, MAX_RECEIVERS, Overflow, Producer, ProducerConfig, ProducerStats,
    Sequences,
};
use sentinel_stream::slots::{Lease, SlotPool};
use sentinel_stream::{Record, Shape};
use serde::Serialize;

use super::{address, log, seconds};
use crate::signals::stop_flag;
use crate::store::refuse_without;

#[derive(clap::Args)]
#[command(next_help_heading = "Egress", about = None, long_about = None)]
pub struct SinkArgs {
    /// Where receivers connect [default: 127.0.0.1:13341]. The link has no authentication
    #[arg(long, value_parser = address, value_name = "ADDRESS[:PORT]")]
    listen: Option<SocketAddr>,
    /// What becomes of an image without credit [default: drop live input, else wait]
    #[arg(long, value_enum)]
    overflow: Option<Policy>,
    /// Start once this many receivers are there [default: 0 for live input, else 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=MAX_RECEIVERS as i64), value_name = "N")]
    receivers: Option<u8>,
    /// End after N images, and count those that never came. Receivers of protocol 1.0 need it
    #[arg(long, value_name = "N")]
    pub images: Option<u64>,
    /// End the stream with an error if a receiver is lost
    #[arg(long)]
    fail_stop: bool,
    /// Drop a receiver that is silent for this long [default: 5]
    #[arg(long, value_parser = seconds, value_name = "SECONDS")]
    peer_timeout: Option<Duration>,
    /// Pin the thread that drives UCX to this core
    #[arg(long, value_name = "CORE")]
    egress_core: Option<usize>,
}

impl SinkArgs {
    /// Fails if a flag is given that means nothing without egress.
    pub fn refuse_flags(&self) -> Result<()> {
        let given = [
            (self.listen.is_some(), "--listen"),
            (self.overflow.is_some(), "--overflow"),
            (self.receivers.is_some(), "--receivers"),
            (self.fail_stop, "--fail-stop"),
            (self.peer_timeout.is_some(), "--peer-timeout"),
            (self.egress_core.is_some(), "--egress-core"),
        ];
        refuse_without("--stage egress", &given)
    }
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Policy {
    Drop,
    Wait,
}

pub struct Sink {
    pub producer: Producer,
    /// Why an image could not be sent.
    failure: Option<egress::Error>,
}

impl Sink {
    /// Listens, and waits for the receivers that the stream should start with, or for Ctrl-C.
    pub fn open(
        args: &SinkArgs,
        pool: &SlotPool,
        shape: Shape,
        live: bool,
        backlog: Option<usize>,
    ) -> Result<Self> {
        let config = ProducerConfig {
            address: args.listen.unwrap_or(ProducerConfig::default().address),
            shape,
            backlog,
            images: args.images,
            overflow: match (args.overflow, live) {
                (Some(Policy::Drop), _) | (None, true) => Overflow::Drop,
                (Some(Policy::Wait), _) | (None, false) => Overflow::Wait,
            },
            fail_stop: args.fail_stop,
            timeout: args.peer_timeout.unwrap_or(DEFAULT_TIMEOUT),
            core: args.egress_core,
            stop: stop_flag(),
        };

        let producer = Producer::listen(pool, config, log)?;
        log!("listening on {} for receivers", producer.address());
        match producer.wait_for_receivers(args.receivers.unwrap_or((!live).into()).into()) {
            // `finish` reports it, with the summary.
            Ok(_) | Err(egress::Error::ReceiverLost(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self { producer, failure: None })
    }

    /// Sends an image, unless the stream has failed.
    pub fn send(&mut self, record: Record, slot: Lease) {
        if self.failure.is_none() {
            self.failure = self.producer.send_recorded(record, slot).err();
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn finish(&mut self) -> Result<()> {
        let ending = self.producer.finish().map(drop).and(self.failure.take().map_or(Ok(()), Err));
        match (ending, self.producer.unconfirmed()) {
            (Err(stop @ egress::Error::ReceiverLost(_)), lost) if lost.count() > 0 => {
                Err(anyhow!("{stop}; {}", egress::Error::Unconfirmed(lost)))
            }
            (ending, _) => Ok(ending?),
        }
    }

    pub fn summary(&self) -> Summary {
        Summary { stats: self.producer.stats(), unknown_sequences: self.producer.unconfirmed() }
    }
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    stats: ProducerStats,
    unknown_sequences: Sequences,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ProducerStats {
            generated,
            delivered,
            dropped,
            failed,
            unknown,
            admitted,
            messages,
            receivers_lost,
            ..
        } = self.stats;
        writeln!(
            f,
            "{generated} images for egress: {delivered} delivered, {dropped} dropped, {unknown} unknown"
        )?;
        write!(f, "{admitted} sent in {messages} messages")?;
        if failed > 0 {
            write!(f, "; {failed} dropped because their GPU work failed")?;
        }
        if receivers_lost > 0 {
            write!(f, "; receivers lost: {receivers_lost}")?;
        }
        Ok(())
    }
}
