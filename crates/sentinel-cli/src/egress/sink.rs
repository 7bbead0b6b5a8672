//! The producer, as `sentinel send` and `sentinel pipeline --stage egress` use it.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use sentinel_stream::Geometry;
use sentinel_stream::egress::{
    self, MAX_RECEIVERS, Overflow, Producer, ProducerConfig, ProducerStats,
};
use sentinel_stream::slots::{Lease, SlotPool};
use serde::Serialize;

use super::{address, log, seconds};
use crate::signals::stop_flag;

#[derive(clap::Args)]
#[command(next_help_heading = "Egress", about = None, long_about = None)]
pub struct SinkArgs {
    /// Where receivers connect [default: 127.0.0.1:13341]. The link has no authentication
    #[arg(long, value_parser = address, value_name = "ADDRESS[:PORT]")]
    pub listen: Option<SocketAddr>,
    /// What becomes of an image without credit [default: drop live input, else wait]
    #[arg(long, value_enum)]
    overflow: Option<Policy>,
    /// Start once this many receivers are there [default: 0 for live input, else 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(..=MAX_RECEIVERS as i64), value_name = "N")]
    receivers: Option<u8>,
    /// End the stream before this sequence number; receivers of protocol 1.0 need it
    #[arg(long, value_name = "N")]
    images: Option<u64>,
    /// End the stream with an error if a receiver is lost
    #[arg(long)]
    fail_stop: bool,
    /// Drop a receiver that is silent for this long
    #[arg(long, value_parser = seconds, default_value = "5", value_name = "SECONDS")]
    peer_timeout: Duration,
    /// Pin the thread that drives UCX to this core
    #[arg(long, value_name = "CORE")]
    egress_core: Option<usize>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Policy {
    Drop,
    Wait,
}

pub struct Sink {
    pub producer: Producer,
    /// The sequence number that ends the stream.
    end: u64,
}

impl Sink {
    /// Listens, and waits for the receivers that the stream should start with, or for Ctrl-C.
    pub fn open(args: &SinkArgs, pool: &SlotPool, geometry: Geometry, live: bool) -> Result<Self> {
        let config = ProducerConfig {
            address: args.listen.unwrap_or(ProducerConfig::default().address),
            geometry,
            images: args.images,
            overflow: match (args.overflow, live) {
                (Some(Policy::Drop), _) | (None, true) => Overflow::Drop,
                (Some(Policy::Wait), _) | (None, false) => Overflow::Wait,
            },
            fail_stop: args.fail_stop,
            timeout: args.peer_timeout,
            core: args.egress_core,
            stop: stop_flag(),
        };

        let producer = Producer::listen(pool, config, log)?;
        eprintln!("listening on {} for receivers", producer.address());
        match producer.wait_for_receivers(args.receivers.unwrap_or((!live).into()).into()) {
            // `finish` reports it, with the summary.
            Ok(_) | Err(egress::Error::ReceiverLost(_)) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self { producer, end: args.images.unwrap_or(u64::MAX) })
    }

    /// Sends an image unless it lies past the stream's end. Returns whether more are wanted.
    pub fn send(&mut self, sequence: u64, slot: Lease) -> Result<bool> {
        if sequence < self.end {
            self.producer.send(sequence, slot)?;
        }
        Ok(sequence + 1 < self.end)
    }

    /// Ends the stream. The summary holds even if that fails.
    pub fn finish(mut self) -> (Summary, Result<()>) {
        let ending = self.producer.finish();
        (Summary(self.producer.stats()), ending.map(drop).map_err(Into::into))
    }
}

#[derive(Serialize)]
pub struct Summary(ProducerStats);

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
        } = self.0;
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
